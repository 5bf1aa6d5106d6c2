"""From killing an app to its replacement's first answer. The peers prove nothing and move no route."""

import os
import signal
from collections.abc import Iterator

from benchmarks import measures, peers, tools
from benchmarks.measures import Figure, Ratio
from benchmarks.peers import pm2, reconcile, supervisord

KINDS = (reconcile.Plain, reconcile.Signed, supervisord.Supervisord, pm2.Pm2)


def sample(peer: peers.Peer, number: int) -> float:
    endpoint = peer.endpoint(f"web{number}")
    pid = tools.await_answer(endpoint).pid

    def recover() -> None:
        os.kill(pid, signal.SIGKILL)
        tools.await_answer(endpoint, lambda answer: answer.pid != pid)

    return measures.milliseconds(recover)


def measure(repetitions: int) -> Iterator[Figure]:
    # A target for each kill, as only a first restart is immediate.
    with measures.serving(KINDS, [f"web{number}" for number in range(repetitions + 1)]) as started:
        samples = measures.in_turns(measures.by_name(started), repetitions, sample)
    ratios = (
        Ratio("reconcile", "supervisord", 0.02),
        Ratio("reconcile", "pm2"),
        Ratio("reconcile, signed", "supervisord"),
    )
    yield Figure("kill -9 to serving again", "ms", samples, ratios, list(samples))
