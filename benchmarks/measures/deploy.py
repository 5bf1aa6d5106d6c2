"""From renaming a file into the watched directory to the first answer from the version that it names."""

import time

from benchmarks import measures, peers, tools
from benchmarks.peers import reconcile, traefik

ROUTES = 200


def targets(rounds: int) -> list[str]:
    return ["web", *(f"{peers.BYSTANDER}{number}" for number in range(1, ROUTES))]


def sample(peer: peers.Router, number: int) -> float:
    version = number + 1
    draft = peer.prepare("web", version)
    began = time.perf_counter()
    peer.drop(draft)
    tools.await_answer(peer.endpoint("web"), lambda answer: answer.version == version)
    return time.perf_counter() - began


MEASURE = measures.Measure(
    f"File drop to first answer from the new version, with {ROUTES} routes",
    (reconcile.Plain, reconcile.Signed, traefik.Traefik),
    targets,
    sample,
)
