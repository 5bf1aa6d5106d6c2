"""At rest with 200 targets, checked every 30 s where the system can. The apps are not counted."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks import measures, peers
from benchmarks.measures import Figure, Ratio
from benchmarks.peers import caddy, pm2, reconcile, supervisord, traefik

SETTLE_SECONDS, WINDOW_SECONDS = 10, 60


class AllSigned(reconcile.Signed):
    def program(self, name: str) -> dict[str, Any]:
        return super().program("web")


KINDS = (reconcile.Plain, AllSigned, traefik.Traefik, caddy.Caddy, supervisord.Supervisord, pm2.Pm2)


def watch(contenders: Mapping[str, peers.Peer]) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Percent of one core, and proportional set size in MiB."""
    time.sleep(SETTLE_SECONDS)
    before = {name: _cpu_seconds(peer) for name, peer in contenders.items()}
    time.sleep(WINDOW_SECONDS)
    cpu = {name: [(_cpu_seconds(peer) - before[name]) / WINDOW_SECONDS * 100] for name, peer in contenders.items()}
    return cpu, {name: [sum(map(_pss, peer.own_processes()))] for name, peer in contenders.items()}


def measure(repetitions: int) -> Iterator[Figure]:
    # Apart, or 200 Python apps would share the interpreter's pages, and so shrink every Python program's figure.
    with measures.serving([kind for kind in KINDS if kind is not AllSigned], measures.among(200)) as started:
        cpu, memory = watch(measures.by_name(started))
    with measures.serving([AllSigned], measures.among(200)) as signed:
        cpu |= watch(measures.by_name(signed))[0]
    pairs = {
        f"{one} + {other}": [memory[one][0] + memory[other][0]]
        for one, other in (("Traefik", "pm2"), ("Caddy", "supervisord"))
    }
    ratios = Ratio("reconcile", "Traefik + pm2", 0.5), Ratio("reconcile", "Caddy + supervisord", 1)
    yield Figure("Memory with 200 targets, PSS", "MiB", memory | pairs, ratios, ["reconcile", *pairs])
    yield Figure("CPU; the goal is under 1", "% of a core", cpu)


def _cpu_seconds(peer: peers.Peer) -> float:
    threads = (thread for pid in peer.own_processes() for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def _pss(pid: int) -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) / 1024
