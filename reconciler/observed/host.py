"""Everything on the host that one target's record refers to, as one immutable value."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from reconciler.home import Home
from reconciler.linux import processes, threads
from reconciler.linux.processes import ProcessId
from reconciler.model.facts import Observed, Site
from reconciler.model.record import Record
from reconciler.model.target import Listener, Target
from reconciler.nginx import fragments
from reconciler.observed import gateways
from reconciler.observed.gateways import Gateway
from reconciler.observed.observer import Observer

Ending = Callable[[ProcessId], str | None]


class GatewayFacts(NamedTuple):
    """The facts of a gateway that are the same for all who share it."""

    gateway: Gateway
    fragment: str | None
    running: bool
    loaded: bool
    intact: bool


GatewayFactsByKey = dict[str, GatewayFacts]
"""By `Front.key`. Whoever observes many targets at one moment passes the same one for all."""


# These may lie on any mount.
_host_fragments = threads.StallGuard[str | None]()


def look_up(process: ProcessId) -> str | None:
    """An `Ending` for commands that do not stay to watch."""
    return None if processes.alive(process) else "is gone"


def observe(
    observer: Observer,
    record: Record,
    wanted: Target | None,
    known: GatewayFactsByKey,
    ending: Ending = look_up,
    wake: Callable[[], None] | None = None,
) -> Observed:
    home = observer.home
    sharing: dict[str, list[Listener]] = {}
    for listener in (
        *record.routing.listeners,
        *(listener for each in record.rollouts.sealed for listener in each.target.listeners),
    ):
        sharing.setdefault(listener.key, []).append(listener)
    for listener in (listener for target in (*record.targets(), wanted) if target for listener in target.listeners):
        sharing.setdefault(listener.key, [listener])
    for key, listeners in sharing.items():
        known[key] = known.get(key) or _gateway_facts(home, listeners[-1], ending)
    sites = {key: _site(known[key], record.name, listeners) for key, listeners in sharing.items()}
    return replace(observer.observe(record, wanted, wake), sites=sites)


def _gateway_facts(home: Home, listener: Listener, ending: Ending) -> GatewayFacts:
    gateway, path = Gateway.of(home, listener), home.fragment(listener)
    if listener.host_nginx:
        fragment = _host_fragments.read(path, lambda: gateways.fragment_in(path))
        return GatewayFacts(gateway, fragment, True, gateway.loaded(), True)
    fragment = gateways.fragment_in(path)
    running = (master := gateway.master()) is not None and not ending(master)
    return GatewayFacts(gateway, fragment, running, gateway.loaded(), not running or gateway.intact())


def _site(shared: GatewayFacts, target: str, listeners: list[Listener]) -> Site:
    gateway, names = shared.gateway, {name for listener in listeners for name in fragments.selector_names(listener)}
    return Site(
        fragment=shared.fragment,
        running=shared.running,
        loaded=shared.loaded,
        intact=shared.intact,
        selectors={name: gateway.selected(name) for name in names if gateway.owner(name) == target},
        certificates=frozenset(
            (name, listener.certificate)
            for listener in listeners
            if listener.certificate and listener.shareable
            for name in listener.names
            if gateway.has_current(name, listener.certificate)
        ),
        firewall=any(listener.firewall for listener in listeners) and os.access(gateway.firewall_mark, os.F_OK),
    )
