"""Deploys one after another under keep-alive load: 1,000 for reconcile, 50 for each peer, whose old apps never stop."""

import time
from collections.abc import Iterator

from benchmarks import measures, wrk
from benchmarks.measures import Figure, deploy
from benchmarks.peers import caddy, nginx, reconcile, traefik

DEPLOYS = {reconcile.Plain: 1000, traefik.Traefik: 50, caddy.Caddy: 50, nginx.Nginx: 50}


def measure(repetitions: int) -> Iterator[Figure]:
    failed, sent, reloaded = {}, {}, dict[str, list[int]]()
    for kind, deploys in DEPLOYS.items():
        with measures.serving([kind], ["web"]) as (peer,):
            time.sleep(measures.SETTLE_SECONDS)  # The first answer can come before the last worker has started.
            workers, reloads = peer.workers(), 0
            with wrk.load(peer.endpoint("web"), connections=16) as outcome:
                for number in range(deploys):
                    deploy.sample(peer, number)
                    reloads += bool(peer.workers() - workers)
                    workers |= peer.workers()
        failed[peer.name], sent[peer.name] = [outcome.failed], [outcome.requests]
        reloaded |= {peer.name: [reloads]} if workers else {}
    yield Figure("Sent", "requests", sent)
    yield Figure("Failed", "requests", failed)
    yield Figure("Reloads, from nginx's worker pids", "reloads", reloaded)
