"""Routes: selectors that change with a rename, and fragments that change with a confirmed reload."""

import asyncio
from collections import defaultdict

from reconciler.actuate import disk
from reconciler.actuate.routes import firewall, selectors
from reconciler.actuate.routes.embedded import EmbeddedNginx
from reconciler.actuate.routes.shared import SharedNginx
from reconciler.home import Home
from reconciler.model import actions
from reconciler.observed import gateways
from reconciler.observed.gateways import Gateway


class Routes:
    """Whatever happens in one gateway's directory happens under its lock, as targets may share it."""

    def __init__(self, home: Home, embedded: EmbeddedNginx, shared: SharedNginx) -> None:
        self._home, self._embedded, self._shared = home, embedded, shared
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def install(self, target: str, action: actions.OnRoute) -> None:
        wanted, front = action.membership, action.membership.front
        gateway = Gateway.of(self._home, front)
        async with self._locks[front.key]:
            selectors.require_free(gateway, target, action)
            group = self._embedded.prepare(front)
            if isinstance(action, actions.Select):
                selectors.point(gateway, target, wanted, group)
                await firewall.allow(gateway, front)
            elif isinstance(action, actions.StartGateway):
                await self._embedded.start(wanted)
            elif front.host_nginx:
                await self._shared.replace(front, wanted.fragment)
            else:
                await self._embedded.reload(wanted)
            if not front.certificate and gateways.fragment_in(self._home.fragment(front)) == wanted.fragment:
                selectors.drop_pairs(gateway, wanted.selectors)

    async def withdraw(self, target: str, action: actions.Withdraw) -> None:
        front, gateway = action.front, Gateway.of(self._home, action.front)
        async with self._locks[front.key]:
            if selectors.release(gateway, target, front.names):
                return
            await firewall.remove(gateway, front)
            if front.host_nginx:
                await self._shared.replace(front, None)
            else:
                await self._embedded.stop(front)
            disk.remove(gateway.path)
