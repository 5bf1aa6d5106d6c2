"""From killing an app to the first answer from its replacement."""

import os
import signal
import time

from benchmarks import measures, peers, tools
from benchmarks.peers import reconcile, supervisord


def targets(rounds: int) -> list[str]:
    """One for each kill: the reconciler restarts a target at once only the first time, and then backs off."""
    return [f"web{number}" for number in range(rounds)]


def sample(peer: peers.Peer, number: int) -> float:
    endpoint = peer.endpoint(f"web{number}")
    pid = tools.await_answer(endpoint).pid
    began = time.perf_counter()
    os.kill(pid, signal.SIGKILL)
    tools.await_answer(endpoint, lambda answer: answer.pid != pid)
    return time.perf_counter() - began


MEASURE = measures.Measure(
    "kill -9 to serving again, for a target's first restart",
    (reconcile.Plain, reconcile.Signed, supervisord.Supervisord),
    targets,
    sample,
)
