"""The things measured, one to a module. Each has `measure(repetitions)`, which yields figures."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks import peers, tools

P = TypeVar("P", bound=peers.Peer)
C = TypeVar("C")
T = TypeVar("T")
SETTLE_SECONDS = 0.7


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    samples: Mapping[str, Sequence[float]]
    ratios: Sequence["Ratio"] = ()
    charted: Sequence[str] = ()

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])


@dataclass(frozen=True)
class Ratio:
    ours: str
    theirs: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def goal(self) -> str | None:
        return f"at most {self.at_most}x" if self.at_most else f"at least {self.at_least}x" if self.at_least else None

    def value(self, figure: Figure) -> float:
        return figure.median(self.ours) / figure.median(self.theirs)

    def met(self, figure: Figure) -> bool:
        return (self.at_least or 0) <= self.value(figure) <= (self.at_most or float("inf"))


def among(count: int) -> list[str]:
    """The target `web`, and bystanders that make up the count."""
    return ["web", *(f"{peers.BYSTANDER}{number}" for number in range(1, count))]


@contextlib.contextmanager
def serving(kinds: Sequence[type[P]], names: Sequence[str]) -> Iterator[list[P]]:
    with contextlib.ExitStack() as stack:
        started = []
        for kind in kinds:
            peer = kind(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-"))))
            stack.callback(peer.close)
            peer.start(names)
            for name in names:
                tools.await_answer(peer.endpoint(name), patience=300)
            started.append(peer)
        yield started


def in_turns(contenders: Mapping[str, C], rounds: int, sample: Callable[[C, int], T]) -> dict[str, list[T]]:
    """All run at once and take turns, so that noise falls on them alike. Round 0 only warms up."""
    samples: dict[str, list[T]] = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name, peer in contenders.items():
            time.sleep(SETTLE_SECONDS)
            samples[name].append(sample(peer, number))
    return {name: taken[1:] for name, taken in samples.items()}


def by_name(started: Sequence[P]) -> dict[str, P]:
    return {peer.name: peer for peer in started}


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000
