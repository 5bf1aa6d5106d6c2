"""Private ports that are really free."""

import itertools
import socket
from collections.abc import Container

from reconciler.errors import Refusal
from reconciler.model.target import Address, Route
from reconciler.observed import sockets

Owner = tuple[str, str]
"""A target's name and a launch's id."""


class Ports:
    """A port is nobody's between the choice and the app's bind, and again after the app dies.

    So each is also held under an abstract socket name, which every home on the host sees, and which
    goes when the launch or the reconciler does.
    """

    def __init__(self, default: range) -> None:
        self.default = default
        self.stable: Container[int] = ()
        self._owners: dict[int, tuple[Owner, socket.socket]] = {}

    def claim(self, owner: Owner, route: Route, prefer: Address | None) -> Address:
        span = range(route.private_ports[0], route.private_ports[1] + 1) if route.private_ports else self.default
        protocol = route.front.protocol
        if prefer and not sockets.bind_error(protocol, prefer) and self.hold(owner, prefer.port):
            return prefer
        # An app that does not set SO_REUSEADDR cannot bind where connections still linger.
        for lingering, port in itertools.product((False, True), span):
            if port in self._owners or port in self.stable:
                continue
            address = Address(route.private_host, port)
            if not sockets.bind_error(protocol, address, lingering=lingering) and self.hold(owner, port):
                return address
        raise Refusal(f"no private port is free in {span[0]}-{span[-1]} on {route.private_host}; widen the range")

    def hold(self, owner: Owner, port: int) -> bool:
        """Also passes a port from a dead launch to the next of its target."""
        if port in self._owners:
            earlier, lock = self._owners[port]
            if earlier[0] != owner[0]:
                return False
        else:
            lock = socket.socket(socket.AF_UNIX)
            try:
                lock.bind(f"\0reconcile-port-{port}")
            except OSError:
                lock.close()
                return False
        self._owners[port] = owner, lock
        return True

    def release(self, owner: Owner, port: int) -> None:
        if port in self._owners and self._owners[port][0] == owner:
            self._owners.pop(port)[1].close()

    def close(self) -> None:
        for _, lock in self._owners.values():
            lock.close()
