"""Measure the reconciler beside its peers, in turns, and print medians and ratios."""

import argparse
import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import tools
from benchmarks.measures import Measure, deploy, recovery
from benchmarks.peers import Peer, reconcile

MEASURES = {"deploy": deploy.MEASURE, "recovery": recovery.MEASURE}
SETTLE_SECONDS = 0.5


def collect(measure: Measure, repetitions: int) -> dict[Peer, list[float]]:
    """Milliseconds for each peer. All run at once and take turns, so that noise falls on them alike."""
    rounds = repetitions + 1  # The first warms up.
    samples: dict[Peer, list[float]] = {}
    with contextlib.ExitStack() as stack:
        for kind in measure.peers:
            peer = kind(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-"))))
            stack.callback(peer.close)
            names = measure.targets(rounds)
            peer.start(names)
            for name in names:
                tools.await_answer(peer.endpoint(name), patience=180)
            samples[peer] = []
        for number in range(rounds):
            for peer, times in samples.items():
                time.sleep(SETTLE_SECONDS)
                times.append(measure.sample(peer, number) * 1000)
    return {peer: times[1:] for peer, times in samples.items()}


def report(samples: dict[Peer, list[float]]) -> None:
    medians = {peer: statistics.median(times) for peer, times in samples.items()}
    others = [peer for peer in samples if not isinstance(peer, reconcile.Plain)]
    for peer, times in samples.items():
        spread = f"({min(times):.1f} to {max(times):.1f})"
        ratios = (f"{medians[peer] / medians[other]:.3f}x {other.name}" for other in others if peer not in others)
        print(f"  {peer.name:<18}{medians[peer]:8.1f} ms  {spread:<20}{', '.join(ratios)}".rstrip())
    for peer in samples:
        print(f"    {peer.name}: {peer.does}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append", help="take just this measure")
    parser.add_argument("--repetitions", type=int, default=15, metavar="N", help="samples for each median (15)")
    options = parser.parse_args()
    if options.repetitions < 1:
        parser.error("--repetitions must be at least 1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    print(f"Medians of {options.repetitions}; {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    for name in options.only or MEASURES:
        print(f"\n{MEASURES[name].title}", flush=True)
        report(collect(MEASURES[name], options.repetitions))


main()
