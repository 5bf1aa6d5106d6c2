"""From dropping a file to the first answer from the new version. Only reconcile also launches and proves the app."""

from collections.abc import Iterator

from benchmarks import measures, peers, tools
from benchmarks.measures import Figure, Ratio
from benchmarks.peers import caddy, nginx, reconcile, traefik

KINDS = (reconcile.Plain, reconcile.Signed, traefik.Traefik, caddy.Caddy, nginx.Nginx)


def sample(peer: peers.Router, number: int) -> float:
    draft = peer.prepare("web", number + 1)

    def change() -> None:
        peer.drop(draft)
        tools.await_answer(peer.endpoint("web"), lambda answer: answer.version == number + 1)

    return measures.milliseconds(change)


def measure(repetitions: int) -> Iterator[Figure]:
    with measures.serving(KINDS, measures.among(200)) as started:
        samples = measures.in_turns(measures.by_name(started), repetitions, sample)
    ratios = Ratio("reconcile", "Traefik", 0.5), Ratio("reconcile", "Caddy", 0.5), Ratio("reconcile", "nginx")
    yield Figure("File drop to first answer, 200 routes", "ms", samples, ratios, list(samples))
