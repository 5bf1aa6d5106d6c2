"""Everything on the host that one target's record refers to, as one immutable value."""

import os
from collections.abc import Callable
from typing import NamedTuple

from reconciler.home import Home
from reconciler.model import fragments
from reconciler.model.facts import LeaseFile, Observed, Process, Site
from reconciler.model.record import ProcessId, Record
from reconciler.model.target import Front, Target
from reconciler.observed import brakes, files, gateways, output, processes
from reconciler.observed.gateways import Gateway
from reconciler.wire import container, lease

Ending = Callable[[ProcessId], str | None]
ALIVE = Process(alive=True)


class Listener(NamedTuple):
    """The facts of a gateway that are the same for all who share it."""

    gateway: Gateway
    fragment: str | None
    running: bool
    loaded: bool
    intact: bool


Listeners = dict[str, Listener]
"""By `Front.key`. Whoever observes many targets at one moment passes the same one for all."""


def _lease(data: bytes) -> LeaseFile | None:
    found = container.only(data, lease.Lease)
    return LeaseFile(found.runtime_instance_id, found.warming_presence_sha256, found.lease_epoch) if found else None


lease_in = files.Parsed(_lease)


def look_up(process: ProcessId) -> str | None:
    """An `Ending` for commands that do not stay to watch."""
    return None if processes.alive(process) else "is gone"


def observe(
    home: Home, record: Record, wanted: Target | None, listeners: Listeners, ending: Ending = look_up
) -> Observed:
    found, leases = {}, {}
    judged = {rollout.launch.id for rollout in record.rollouts}
    for launch in record.launches():
        if launch.started:
            ended = ending(launch.started.process)
            if ended or launch.id in judged:
                tail = output.of_launch(home, record, launch)
                found[launch.id] = Process(not ended, ended or "", tail)
            else:
                found[launch.id] = ALIVE
        if launch.writer and (held := lease_in(home.lease(record.name, launch.workload))):
            leases[launch.workload.lease_path] = held
    sharing: dict[str, list[Front]] = {}
    for front in (*record.fronts, *(front for each in record.rollouts for front in each.target.fronts)):
        sharing.setdefault(front.key, []).append(front)
    for front in (front for target in (*record.targets(), wanted) if target for front in target.fronts):
        sharing.setdefault(front.key, [front])
    for key, fronts in sharing.items():
        listeners[key] = listeners.get(key) or _listener(home, fronts[-1], ending)
    sites = {key: _site(listeners[key], record.name, fronts) for key, fronts in sharing.items()}
    newest = wanted or record.wanted
    return Observed(home.path, found, sites, leases, brakes.engaged(newest) if newest else {})


def _listener(home: Home, front: Front, ending: Ending) -> Listener:
    gateway = Gateway.of(home, front)
    fragment = gateways.fragment_in(home.fragment(front))
    if front.host_nginx:
        return Listener(gateway, fragment, True, gateway.loaded(), True)
    running = (master := gateway.master()) is not None and not ending(master)
    return Listener(gateway, fragment, running, gateway.loaded(), not running or gateway.intact())


def _site(listener: Listener, target: str, fronts: list[Front]) -> Site:
    gateway, names = listener.gateway, {name for front in fronts for name in fragments.selector_names(front)}
    return Site(
        fragment=listener.fragment,
        running=listener.running,
        loaded=listener.loaded,
        intact=listener.intact,
        selectors={name: gateway.selected(name) for name in names if gateway.owner(name) == target},
        certificates=frozenset(
            (name, front.certificate)
            for front in fronts
            if front.certificate and front.shareable
            for name in front.names
            if gateway.has_current(name, front.certificate)
        ),
        firewall=any(front.firewall for front in fronts) and os.access(gateway.firewall_mark, os.F_OK),
    )
