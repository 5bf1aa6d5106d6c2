"""Everything on the host that one target's record refers to, as one immutable value."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from reconciler.drivers import handles
from reconciler.home import Home
from reconciler.linux import clock, files, processes, threads
from reconciler.linux.processes import ProcessId
from reconciler.model.facts import Alive, Dead, LeaseFile, Liveness, Observed, Site, StateDirectory
from reconciler.model.record import Brake, Record
from reconciler.model.target import Listener, Target, Workload
from reconciler.nginx import fragments
from reconciler.observed import gateways, output, writers
from reconciler.observed.gateways import Gateway
from reconciler.observed.idunn import brakes
from reconciler.wire import container, lease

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


def _lease(data: bytes) -> LeaseFile | None:
    found = container.only(data, lease.Lease)
    return LeaseFile(found.runtime_instance_id, found.warming_presence_sha256, found.lease_epoch) if found else None


lease_in = files.Parsed(_lease)

# These may lie on any mount.
_leases = threads.StallGuard[LeaseFile | None]()
_brake_files = threads.StallGuard[dict[Brake, str]]()
_state_directories = threads.StallGuard[StateDirectory]()
_host_fragments = threads.StallGuard[str | None]()


def look_up(process: ProcessId) -> str | None:
    """An `Ending` for commands that do not stay to watch."""
    return None if processes.alive(process) else "is gone"


def observe(
    home: Home, record: Record, wanted: Target | None, known: GatewayFactsByKey, ending: Ending = look_up
) -> Observed:
    found: dict[str, Liveness] = {}
    leases = {}
    candidates = {candidate.launch.id for candidate in record.launches.candidates}
    for launch in record.launches.all:
        if launch.started:
            process = handles.process_of(launch.started.handle)
            if ended := ending(process):
                tail, rebooted = output.of_launch(home, record, launch), process.boot != clock.boot_id()
                found[launch.id] = Dead(ending=ended, output=tail, host_restarted=rebooted)
            else:
                found[launch.id] = Alive(output.of_launch(home, record, launch) if launch.id in candidates else "")
        if launch.writer and (held := _held_lease(home, record.name, launch.workload)):
            leases[launch.workload.lease_path] = held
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
    newest = wanted or record.intent.wanted
    return Observed(home.path, found, sites, leases, _brakes(newest), states=_states(home, record, wanted))


def _held_lease(home: Home, name: str, workload: Workload) -> LeaseFile | None:
    path = home.lease(name, workload)
    return _leases.read(path, lambda: lease_in(path)) if workload.lease_path else lease_in(path)


def _brakes(target: Target | None) -> dict[Brake, str]:
    if target is None or not target.brake_files:
        return {}
    return _brake_files.read(target.brake_files[0].path, lambda: brakes.engaged(target))


def _states(home: Home, record: Record, wanted: Target | None) -> dict[str | None, StateDirectory]:
    """The state directories of the admitted release, of any that may follow it, and of the one before it."""
    targets = [
        target
        for target in (*record.targets(), *(release.target for release in record.releases.history[:1]))
        if target.state
    ]
    if wanted and not record.intent.has_attempted(wanted) and (wanted.state or wanted.source):
        targets.append(wanted)  # For the dry run, which observes only once.
    states = {}
    for root, target in {target.workload.state_root: target for target in targets}.items():
        look = functools.partial(writers.observe, home, target)
        path = home.state(target)
        states[root] = replace(_state_directories.read(f"{path}, the state of {target.name},", look), path=path)
    return states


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
