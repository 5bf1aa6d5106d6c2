"""Private ports that are really free."""

import itertools
import socket
from collections import defaultdict
from collections.abc import Iterable

from reconciler.errors import Refusal
from reconciler.model.record import Record
from reconciler.model.target import Address, Front, Route
from reconciler.observed import sockets


class Ports:
    """A port is nobody's between the choice and the app's bind, and again after the app dies.

    So each is also held under an abstract socket name, which every home on the host sees, for as
    long as its target's record names it.
    """

    def __init__(self, default: range) -> None:
        self.default = default
        self._stable: set[int] = set()
        self._locks: dict[int, socket.socket] = {}
        self._held: dict[str, set[int]] = defaultdict(set)

    def claim(self, target: str, route: Route, prefer: Address | None) -> Address:
        span = range(route.private_ports[0], route.private_ports[1] + 1) if route.private_ports else self.default
        protocol = route.front.protocol
        if prefer and prefer.port in self._held[target] and not sockets.bind_error(protocol, prefer):
            return prefer
        # An app that does not set SO_REUSEADDR cannot bind where connections still linger.
        for lingering, port in itertools.product((False, True), span):
            if port in self._locks or port in self._stable:
                continue
            address = Address(route.private_host, port)
            if not sockets.bind_error(protocol, address, lingering=lingering) and self._hold(target, port):
                return address
        raise Refusal(f"no private port is free in {span[0]}-{span[-1]} on {route.private_host}; widen the range")

    def avoid(self, fronts: Iterable[Front]) -> None:
        """A stable port inside the range may be unbound for now."""
        self._stable.update(front.address.port for front in fronts)

    def follow(self, record: Record) -> None:
        backends = [launch.backend for launch in record.launches()]
        backends += [record.admitted.started.backend] if record.admitted else []
        named, held = {backend.port for backend in backends if backend}, self._held[record.name]
        for port in held - named:
            held.remove(port)
            self._locks.pop(port).close()
        for port in named - held:
            self._hold(record.name, port)

    def close(self) -> None:
        for lock in self._locks.values():
            lock.close()

    def _hold(self, target: str, port: int) -> bool:
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0reconcile-port-{port}")
        except OSError:
            lock.close()
            return False
        self._locks[port] = lock
        self._held[target].add(port)
        return True
