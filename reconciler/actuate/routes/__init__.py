"""Routes: selectors that change with a rename, and fragments that change with a confirmed reload.

Targets may share a gateway, and several actions on it may be under way at once. Each does its quick
part, on selectors and claims, as soon as it arrives. It then queues for its slow part: ufw, or nginx.
So a stalled program holds up only the actions that need that program, and each queue keeps the order.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from reconciler.actuate.routes import selectors
from reconciler.actuate.routes.embedded import EmbeddedNginx
from reconciler.actuate.routes.firewall import Firewall
from reconciler.actuate.routes.host_nginx import HostNginxUnits
from reconciler.home import Home
from reconciler.linux import disk
from reconciler.model import actions
from reconciler.model.target import Listener
from reconciler.observed import gateways
from reconciler.observed.gateways import Gateway


@dataclass
class _Queues:
    """What orders the actions on one gateway."""

    directory: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for long only while the gateway is being removed, when it has no selector left."""
    nginx: asyncio.Lock = field(default_factory=asyncio.Lock)
    installs: int = 0
    """How many have arrived. One that comes after a withdrawal wants the gateway to stay."""
    secured: set[str] = field(default_factory=set)
    """The names whose newest action has a certificate."""


class Routes:
    def __init__(self, home: Home, embedded: EmbeddedNginx, shared: HostNginxUnits) -> None:
        self._home, self._embedded, self._shared = home, embedded, shared
        self._firewall = Firewall()
        self._queues: dict[str, _Queues] = defaultdict(_Queues)

    async def install(self, target: str, action: actions.OnRoute) -> None:
        wanted, listener = action.membership, action.membership.listener
        gateway, queues = Gateway.of(self._home, listener), self._queues[listener.key]
        async with queues.directory:
            gateway.require_free(target, listener, wanted.selectors)
            group = self._embedded.prepare(listener)
            if isinstance(action, actions.Select):
                selectors.point(gateway, target, wanted, group)
            queues.installs += 1
            queues.secured.difference_update(wanted.selectors)
            queues.secured.update(wanted.certificates)
        if isinstance(action, actions.Select):
            await self._firewall.allow(gateway, listener)
        else:
            async with queues.nginx:
                await self._load(target, action, gateway)
        if not listener.certificate and gateways.fragment_in(self._home.fragment(listener)) == wanted.fragment:
            self._drop_pairs(gateway, set(wanted.selectors) - queues.secured)

    async def withdraw(self, target: str, action: actions.Withdraw) -> None:
        listener = action.listener
        gateway, queues = Gateway.of(self._home, listener), self._queues[listener.key]
        async with queues.directory:
            if selectors.release(gateway, target, listener.names):
                return
            installs = queues.installs
        await self._firewall.remove(gateway, listener)
        async with queues.nginx, queues.directory:
            if queues.installs == installs:
                await self._remove(gateway, listener)

    async def _load(self, target: str, action: actions.OnRoute, gateway: Gateway) -> None:
        wanted, listener = action.membership, action.membership.listener
        if isinstance(action, actions.StartGateway):
            await self._embedded.start(wanted)
        elif listener.host_nginx:
            await self._shared.replace(listener, wanted.fragment)
        else:
            if wanted.deploying:
                gateway.require_same_tls(target, listener)
            await self._embedded.reload(wanted)

    async def _remove(self, gateway: Gateway, listener: Listener) -> None:
        if listener.host_nginx:
            await self._shared.replace(listener, None)
        else:
            await self._embedded.stop(listener)
        disk.remove(gateway.path)

    def _drop_pairs(self, gateway: Gateway, names: set[str]) -> None:
        if gateway.loaded():  # Or a reload is under way, which may yet put the TLS fragment back.
            selectors.drop_pairs(gateway, names)
