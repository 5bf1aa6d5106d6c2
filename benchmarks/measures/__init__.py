"""The things measured, one to a module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.peers import Peer


@dataclass(frozen=True)
class Measure:
    title: str
    peers: Sequence[type[Peer]]
    targets: Callable[[int], Sequence[str]]
    """The names that each peer must serve, given the number of rounds."""
    sample: Callable[[Any, int], float]
    """The seconds that one of `peers` takes in the numbered round."""
