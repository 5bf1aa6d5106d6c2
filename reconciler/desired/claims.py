"""The rules across bindings: no two may claim one thing."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from reconciler.desired import values
from reconciler.desired.findings import Finding, Key
from reconciler.model.target import ANY_HOST, Listener, Sandbox, Target
from reconciler.nginx import fragments

BLOCK = 64
"""Ports are indexed in blocks of this many."""


@dataclass(frozen=True)
class Span:
    """A private range, or the one port of a listener."""

    key: Key
    protocol: str
    host: str
    start: int
    end: int

    @property
    def private(self) -> bool:
        return self.key[-1] == "private_port_start"

    @property
    def blocks(self) -> range:
        return range(self.start // BLOCK, self.end // BLOCK + 1)

    def meets(self, other: "Span") -> bool:
        hosts = self.host == other.host or "0.0.0.0" in (self.host, other.host)
        return self.start <= other.end and other.start <= self.end and self.protocol == other.protocol and hosts


class Claims:
    """What is taken, and by whom. Indexed, so that checking n bindings takes time in proportion to n."""

    def __init__(self, targets: Iterable[Target] = ()) -> None:
        self._owners: dict[tuple[str, str], Target] = {}
        self._listeners: dict[int, dict[tuple[object, ...], dict[str, tuple[Listener, str]]]] = defaultdict(dict)
        self._spans: dict[int, dict[Span, dict[str, Target]]] = defaultdict(dict)
        self._paths: dict[str, Target] = {}
        self._parents: dict[str, dict[str, Target]] = defaultdict(dict)
        for target in targets:
            self.add(target)

    def add(self, target: Target, listeners: Iterable[Listener] | None = None) -> None:
        listeners = tuple(target.listeners if listeners is None else listeners)
        for _, claim in _exclusive(target, listeners):
            self._owners.setdefault(claim, target)
        for listener in listeners:
            sharers = self._listeners[listener.address.port].setdefault(_manner(listener), {})
            sharers[target.name] = listener, target.file
        for span in _spans(target, listeners):
            for block in span.blocks:
                self._spans[block].setdefault(span, {})[target.name] = target
        for _, path in _paths(target):
            self._paths.setdefault(path, target)
            for parent in _lineage(path):
                self._parents[parent][target.name] = target

    def conflicts(self, target: Target) -> Iterator[Finding]:
        for key, claim in _exclusive(target, target.listeners):
            if (owner := self._owners.get(claim, target)).name != target.name:
                yield key, f"{claim[0]} {claim[1]} is claimed by {_both(target, owner.file)}", "change one of them"
        for listener in target.listeners:
            yield from self._listener_conflicts(target, listener)
        for span in _spans(target, target.listeners):
            yield from self._span_conflicts(target, span)
        for key, path in _paths(target):
            above = (self._paths[parent] for parent in _lineage(path) if parent in self._paths)
            if other := _another(target, above) or _another(target, self._parents.get(path, {}).values()):
                yield key, f"the path {path} is claimed, whole or in part, by {_both(target, other.file)}", "move one"

    def _listener_conflicts(self, target: Target, listener: Listener) -> Iterator[Finding]:
        key = ("route", "stable_endpoint" if listener.redirect_port is None else "redirect_from")
        for manner, sharers in self._listeners.get(listener.address.port, {}).items():
            other, file = next((each for name, each in sharers.items() if name != target.name), (None, ""))
            if other and other.collides(listener) and not (manner == _manner(listener) and _shares(listener)):
                fix = "use another port; to share one, both need the same endpoint and their own `hosts`"
                yield key, f"the listener {listener.address} is claimed by {_both(target, file)}", fix

    def _span_conflicts(self, target: Target, span: Span) -> Iterator[Finding]:
        for block in span.blocks:
            for taken, owners in self._spans.get(block, {}).items():
                # Two routes' listeners may share a port, so they are judged apart.
                listeners = len(span.key) == len(taken.key) == 2 and not (span.private or taken.private)
                if not listeners and span.meets(taken) and (other := _another(target, owners.values())):
                    yield (
                        span.key,
                        SPAN_CAUSES[span.private, taken.private].format(_both(target, other.file)),
                        "move one",
                    )
                    return


SPAN_CAUSES = {
    (True, True): "the private ranges of {} meet",
    (True, False): "a stable endpoint lies in this private range, so its port is claimed by {}",
    (False, True): "it lies in a private range, so its port is claimed by {}",
    (False, False): "the listener is claimed by {}",
}


def namesake(first: Target, second: Target) -> Finding:
    return ("target",), f"the name {first.name} is claimed by {_both(second, first.file)}", "rename one"


def _exclusive(target: Target, listeners: Iterable[Listener]) -> Iterator[tuple[Key, tuple[str, str]]]:
    if (prefix := target.workload.sandbox.unit_prefix) != Sandbox.unit_prefix:
        yield ("workload", "unit_prefix"), ("the unit prefix", prefix)
    for listener in listeners:
        if _shares(listener):
            for name in listener.names:
                yield ("route", "hosts"), ("the host", f"{name} on {listener.address}")
        if listener.host_nginx:
            yield ("route", "config_path"), ("the fragment", listener.host_nginx.config_path)
        if listener.driver != "http" or listener.host_nginx:
            yield ("route", "route_id"), ("the nginx name", fragments.upstream_name(listener.route_id))


def _shares(listener: Listener) -> bool:
    return listener.driver == "http" and listener.names != (ANY_HOST,)


def _manner(listener: Listener) -> tuple[object, ...]:
    """Targets can share a listener only if they agree on this."""
    unit = listener.host_nginx.reload_unit if listener.host_nginx else None
    return listener.protocol, listener.address, _shares(listener), listener.certificate is None, unit


def _spans(target: Target, listeners: Iterable[Listener]) -> Iterator[Span]:
    for listener in listeners:
        yield Span(
            ("route", "stable_endpoint"),
            listener.protocol,
            listener.address.host,
            listener.address.port,
            listener.address.port,
        )
    if (route := target.route) is None:
        return
    if ports := route.private_ports:
        yield Span(("route", "private_port_start"), route.listener.protocol, route.private_host, *ports)
    # A member listener is never deployed, so only the binding knows of it.
    if target.unbuilt and (member := json.loads(target.binding)["route"].get("member")):
        address, start = values.split_endpoint(member["stable_endpoint"])[1], member["private_port_start"]
        yield Span(("route", "member", "stable_endpoint"), "tcp", address.host, address.port, address.port)
        end = start + ports[1] - ports[0] if ports else start
        yield Span(("route", "member", "private_port_start"), "tcp", route.private_host, start, end)


def _paths(target: Target) -> Iterator[tuple[Key, str]]:
    """A remote workload's roots are on another machine, and need not be absolute."""
    workload = target.workload
    found: list[tuple[Key, str | None]] = [
        *((("workload", key), getattr(workload, key)) for key in ("state_root", "release_root", "runtime_root")),
        (("process_write_lease", "record_path"), workload.lease_path),
        *((("brakes", "steward" if each.owner else f"{each.brake}_store"), each.path) for each in target.brake_files),
    ]
    return ((key, os.path.normpath(path)) for key, path in found if path and path.startswith("/"))


def _lineage(path: str) -> list[str]:
    """The path, and each directory above it."""
    parts = path.split("/")
    return ["/".join(parts[:length]) or "/" for length in range(1, len(parts) + 1)]


def _another(target: Target, owners: Iterable[Target]) -> Target | None:
    return next((owner for owner in owners if owner.name != target.name), None)


def _both(target: Target, file: str) -> str:
    return f"both {os.path.basename(file)} and {os.path.basename(target.file)}"
