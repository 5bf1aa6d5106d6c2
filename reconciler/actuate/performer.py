"""Hands each action to whoever performs it."""

from reconciler.actuate import leases, spawn
from reconciler.actuate.keys import Keys
from reconciler.actuate.releases import Releases
from reconciler.actuate.routes import Routes
from reconciler.actuate.routes.embedded import EmbeddedNginx
from reconciler.actuate.routes.shared import SharedNginx
from reconciler.actuate.users import Users
from reconciler.actuate.workloads import Workloads
from reconciler.actuate.workloads.ports import Ports
from reconciler.desired.settings import Settings
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.facts import Result
from reconciler.observed.exits import Exits


class Performer:
    def __init__(self, home: Home, settings: Settings, run_as: str | None, exits: Exits) -> None:
        spawn.keep_descriptors_private()
        users = Users(home, run_as)
        self._home = home
        self.ports = Ports(settings.ports)
        self.workloads = Workloads(home, Keys(home), users, self.ports, exits)
        self._releases = Releases(home, users, exits, builds=settings.builds, engine=settings.container_engine)
        self._routes = Routes(
            home, EmbeddedNginx(home, users, exits, settings.nginx, settings.ports), SharedNginx(home)
        )

    async def perform(self, target: str, action: actions.Action) -> Result:
        match action:
            case actions.Fetch():
                return Result(value=await self._releases.fetch(action))
            case actions.Seal():
                return Result(value=await self._releases.seal(action))
            case actions.Start():
                return Result(value=await self.workloads.start(action))
            case actions.Stop():
                await self.workloads.stop(target, action)
            case actions.Prune():
                await self._releases.prune(target, action)
            case actions.Grant():
                leases.grant(self._home, target, action.launch)
            case actions.Revoke():
                leases.revoke(self._home, target, action.launch)
            case actions.OnRoute():
                await self._routes.install(target, action)
            case actions.Withdraw():
                await self._routes.withdraw(target, action)
            case _:
                raise TypeError(f"nobody performs {action.kind}")
        return Result()
