"""Hands each action to whoever performs it."""

from collections.abc import Sequence

from reconciler import threads
from reconciler.actuate import leases, spawn, writers
from reconciler.actuate.keys import Keys
from reconciler.actuate.logs import Logs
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
from reconciler.model.record import Record
from reconciler.observed.exits import Exits


class Performer:
    def __init__(self, home: Home, settings: Settings, run_as: str | None, exits: Exits) -> None:
        spawn.keep_descriptors_private()
        users = self._users = Users(home, run_as)
        self._home = home
        self._logs = Logs(home, settings.log_mebibytes)
        self.ports = Ports(settings.ports, home)
        self.workloads = Workloads(home, Keys(home), users, self.ports, self._logs, exits)
        self._releases = Releases(home, users, exits, builds=settings.builds, engine=settings.container_engine)
        self._routes = Routes(
            home, EmbeddedNginx(home, users, exits, settings.nginx, settings.ports), SharedNginx(home)
        )

    def tend(self, records: Sequence[Record]) -> None:
        """Do the upkeep that needs no decision. The loop calls this at its start and at every scan."""
        self._logs.tend(records)

    async def close(self) -> None:
        self.ports.close()
        await self._logs.keeper.close()

    async def perform(self, target: str, action: actions.Action) -> Result:
        match action:
            case actions.Fetch():
                return Result(value=await self._releases.fetch(action))
            case actions.Seal() if action.target.build:
                self._users.app(action.target)  # It makes the target's directory, in which the log lies.
                async with self._logs.building(action.target):
                    return Result(value=await self._releases.seal(action))
            case actions.Seal():
                return Result(value=await self._releases.seal(action))
            case actions.Start():
                return Result(value=await self.workloads.start(action))
            case actions.Stop():
                return Result(value=await self.workloads.stop(target, action))
            case actions.Prune():
                await self._releases.prune(target, action)
            case actions.Grant():
                await threads.run(lambda: writers.record(self._home, action.plan, action.launch))
                await threads.run(lambda: leases.grant(self._home, target, action.launch))
            case actions.RecordWriter():
                await threads.run(lambda: writers.record(self._home, action.plan, action.launch))
            case actions.Revoke():
                await threads.run(lambda: leases.revoke(self._home, target, action.launch))
            case actions.OnRoute():
                await self._routes.install(target, action)
                if isinstance(action, actions.StartGateway):
                    self._logs.keeper.ensure_running()
            case actions.Withdraw():
                await self._routes.withdraw(target, action)
            case _:
                raise TypeError(f"nobody performs {action.kind}")
        return Result()
