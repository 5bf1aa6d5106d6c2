"""reconcile against itself, with 10, 100 and 1,000 targets on one listener."""

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Iterator, Sequence

from benchmarks import measures
from benchmarks.measures import Figure, Ratio, deploy, idle
from benchmarks.peers import reconcile

HANG_SECONDS = 40
FIRST_PORTS = itertools.count(24000, 2000)


class Timed(reconcile.Plain):
    def spawn(self, *command: object, **_: object) -> None:
        # Or each launch would first try every port that the other homes hold.
        first = next(FIRST_PORTS)
        (self.directory / "home").mkdir()
        (self.directory / "home/settings.toml").write_text(f"private_ports = [{first}, {first + 1999}]")
        self.began = time.perf_counter()
        super().spawn(*map(str, command))


def measure(repetitions: int) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        sizes, seconds = {}, {}
        for count in (10, 100, 1000):
            (peer,) = stack.enter_context(measures.serving([Timed], measures.among(count)))
            sizes[f"{count} targets"], seconds[f"{count} targets"] = peer, [time.perf_counter() - peer.began]
        linear = [Ratio("1000 targets", "100 targets", 12)]
        yield Figure("First convergence", "s", seconds, linear)
        cpu, memory = idle.watch(sizes)
        yield Figure("Memory, PSS", "MiB", memory, linear)
        yield Figure("Idle CPU", "% of a core", cpu, linear)
        changes = measures.in_turns(sizes, repetitions, deploy.sample)
        yield Figure("One change", "ms", changes, [Ratio("1000 targets", "10 targets", 2)])
        yield _hanging(sizes["1000 targets"])


def _hanging(peer: reconcile.Plain) -> Figure:
    """A stopped app's kernel still accepts, so each of its challenges takes the whole 3 s."""
    bystanders = {name: each["pid"] for name, each in peer.status()["targets"].items() if name != "web"}
    hung = dict(list(bystanders.items())[:500])
    _signal(list(hung.values()), signal.SIGSTOP)
    try:
        time.sleep(HANG_SECONDS)
        targets = peer.status()["targets"]
    finally:
        _signal(list(hung.values()), signal.SIGCONT)
    healthy = [each for name, each in targets.items() if name not in hung]
    counts = {
        "hanging, and degraded": sum(targets[name]["state"] == "degraded" for name in hung),
        "healthy, yet degraded": sum(each["state"] != "serving" for each in healthy),
        "healthy, proof over 35 s": sum(each["proof_age_seconds"] > 35 for each in healthy),
    }
    return Figure("With 500 of 1,000 hanging", "targets", {name: [count] for name, count in counts.items()})


def _signal(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        os.kill(pid, number)
