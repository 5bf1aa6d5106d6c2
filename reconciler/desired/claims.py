"""The rules across bindings: no two may claim one thing."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from reconciler.desired.document import Finding, Key
from reconciler.model import fragments
from reconciler.model.target import ANY_HOST, Front, Target


class Claims:
    """What is taken, and by whom. Indexed, so that checking n bindings takes time in proportion to n."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, str], tuple[str, str]] = {}
        self._listeners: dict[int, dict[tuple[object, ...], dict[str, tuple[Front, str]]]] = defaultdict(dict)
        self._ranges: dict[tuple[str, str, int, int], tuple[str, str]] = {}

    def add(self, target: Target, fronts: Iterable[Front] | None = None) -> None:
        fronts = tuple(target.fronts if fronts is None else fronts)
        for _, claim in _exclusive(target, fronts):
            self._owners.setdefault(claim, (target.name, target.file))
        for front in fronts:
            sharers = self._listeners[front.address.port].setdefault(_manner(front), {})
            sharers[target.name] = front, target.file
        if span := _range(target):
            self._ranges.setdefault(span, (target.name, target.file))

    def conflicts(self, target: Target) -> Iterator[Finding]:
        for key, claim in _exclusive(target, target.fronts):
            name, file = self._owners.get(claim, (target.name, ""))
            if name != target.name:
                yield key, f"{claim[0]} {claim[1]} is claimed by {_both(target, file)}", "change one of them"
        for front in target.fronts:
            yield from self._listener_conflicts(target, front)
        yield from self._range_conflicts(target)

    def _listener_conflicts(self, target: Target, front: Front) -> Iterator[Finding]:
        key = ("route", "stable_endpoint" if front.redirect_port is None else "redirect_from")
        for manner, sharers in self._listeners.get(front.address.port, {}).items():
            other, file = next((each for name, each in sharers.items() if name != target.name), (None, ""))
            if other and other.collides(front) and not (manner == _manner(front) and _shares(front)):
                fix = "use another port; to share one, both need the same endpoint and their own `hosts`"
                yield key, f"the listener {front.address} is claimed by {_both(target, file)}", fix

    def _range_conflicts(self, target: Target) -> Iterator[Finding]:
        span = _range(target)
        for (protocol, host, start, end), (name, file) in self._ranges.items():
            if name == target.name:
                continue
            if span and span[:2] == (protocol, host) and span[2] <= end and start <= span[3]:
                cause = f"the private ranges of {_both(target, file)} meet"
                yield ("route", "private_port_start"), cause, "move one of them"
            for front in target.fronts:
                if _inside(front, (protocol, host, start, end)):
                    yield ("route", "stable_endpoint"), f"lies in the private range of {file}", "move one of them"
        for port in self._listeners.keys() & range(span[2], span[3] + 1) if span else ():
            for sharers in self._listeners[port].values():
                for name, (front, file) in sharers.items():
                    if span and name != target.name and _inside(front, span):
                        cause = f"the range holds the stable endpoint of {file}"
                        yield ("route", "private_port_start"), cause, "move one of them"


def namesake(first: Target, second: Target) -> Finding:
    return ("target",), f"the name {first.name} is claimed by {_both(second, first.file)}", "rename one"


def _exclusive(target: Target, fronts: Iterable[Front]) -> Iterator[tuple[Key, tuple[str, str]]]:
    workload = target.workload
    if workload.state_root:
        yield ("workload", "state_root"), ("the state directory", os.path.normpath(workload.state_root))
    if workload.lease_path:
        yield ("process_write_lease", "record_path"), ("the lease file", os.path.normpath(workload.lease_path))
    for front in fronts:
        if _shares(front):
            for name in front.names:
                yield ("route", "hosts"), ("the host", f"{name} on {front.address}")
        if front.host_nginx:
            yield ("route", "config_path"), ("the fragment", front.host_nginx.config_path)
        if front.driver != "http" or front.host_nginx:
            yield ("route", "route_id"), ("the nginx name", fragments.upstream_name(front.route_id))


def _shares(front: Front) -> bool:
    return front.driver == "http" and front.names != (ANY_HOST,)


def _manner(front: Front) -> tuple[object, ...]:
    """Targets can share a listener only if they agree on this."""
    unit = front.host_nginx.reload_unit if front.host_nginx else None
    return front.protocol, front.address, _shares(front), front.certificate is None, unit


def _range(target: Target) -> tuple[str, str, int, int] | None:
    route = target.route
    return (route.front.protocol, route.private_host, *route.private_ports) if route and route.private_ports else None


def _inside(front: Front, span: tuple[str, str, int, int]) -> bool:
    protocol, host, start, end = span
    return front.protocol == protocol and front.address.host in (host, "0.0.0.0") and start <= front.address.port <= end


def _both(target: Target, file: str) -> str:
    return f"both {os.path.basename(file)} and {os.path.basename(target.file)}"
