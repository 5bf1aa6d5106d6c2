"""Whole commands, from the start of the process to its exit, with 1 target and with 200."""

import functools
import subprocess
from collections.abc import Iterator

from benchmarks import measures
from benchmarks.measures import Figure, Ratio
from benchmarks.peers import reconcile


def _time(peer: reconcile.Plain, arguments: list[str]) -> float:
    command = [*peer.command(), *arguments]
    return measures.milliseconds(functools.partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True))


def _figure(title: str, arguments: list[str], sizes: dict[str, reconcile.Plain], repetitions: int) -> Figure:
    rounds = [{name: _time(peer, arguments) for name, peer in sizes.items()} for _ in range(repetitions)]
    samples = {name: [each[name] for each in rounds] for name in sizes}
    return Figure(title, "ms", samples, [Ratio("200 targets", "1 target", None if "check" in arguments else 2)])


def measure(repetitions: int) -> Iterator[Figure]:
    kinds = [reconcile.Plain]
    with measures.serving(kinds, measures.among(1)) as (one,), measures.serving(kinds, measures.among(200)) as (many,):
        sizes = {"1 target": one, "200 targets": many}
        for arguments in (["--dry-run"], ["status"], ["check"]):
            yield _figure(f"`{arguments[0]}`", arguments, sizes, repetitions)
        for peer in sizes.values():
            peer.children[-1].terminate()
            peer.children[-1].wait()
        yield _figure("`status` with no loop running", ["status"], sizes, repetitions)
