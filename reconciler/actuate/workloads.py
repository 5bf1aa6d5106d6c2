"""Starts and stops launches. What is common to all drivers happens here."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from reconciler.actuate import bundle, disk, logs, spawn
from reconciler.actuate.keys import Keys
from reconciler.actuate.ports import Ports
from reconciler.actuate.users import Users
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model import actions, codec
from reconciler.model.record import Launch, ProcessId, Started
from reconciler.model.target import HOST, PORT, STATE, Address, Target
from reconciler.observed import access, files, processes
from reconciler.observed.access import User
from reconciler.wire import contract

RECEIPT = "launch.json"


@dataclass(frozen=True)
class Job:
    target: Target
    launch: Launch
    argv: list[str]
    directory: str
    environment: dict[str, str]
    descriptors: tuple[str, ...]
    log: str
    user: User | None


class Driver(Protocol):
    """Observing needs no method: every driver reports a `ProcessId`, whose death the loop watches."""

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId: ...

    async def stop(self, launch: Launch, directory: str, grace: float) -> None: ...


class ProcessDriver:
    def __init__(self, exits: processes.Exits) -> None:
        self._exits = exits

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        named = {"LISTEN_FDS": "2", "LISTEN_FDNAMES": contract.DESCRIPTOR_NAMES} if job.descriptors else {}
        return spawn.spawn(
            job.argv,
            directory=job.directory,
            environment=job.environment | named,
            marker=job.launch.id,
            log=job.log,
            user=job.user,
            record=record,
            descriptors=job.descriptors,
        )

    async def stop(self, launch: Launch, directory: str, grace: float) -> None:
        if launch.started:
            await spawn.end(launch.started.process, launch.id, directory, grace, self._exits)


class Workloads:
    def __init__(self, home: Home, keys: Keys, users: Users, ports: Ports, exits: processes.Exits) -> None:
        self._home, self._keys, self._users, self._ports = home, keys, users, ports
        self._drivers: dict[str, Driver] = {"process": ProcessDriver(exits)}

    async def start(self, action: actions.Start) -> Started:
        target, launch = action.plan.target, action.launch
        if earlier := self._receipt(target.name, launch).started:
            return earlier
        user = self._users.app(target)
        release = self._home.release(target.name, launch.workload, launch.release)
        if not os.path.isdir(release):
            raise Refusal(f"its sealed release {release} is gone; `reconcile up {target.name}` seals a new one")
        self._discard(target.name, launch)
        self._prepare_state(target, user)
        backend = self._ports.claim((target.name, launch.id), target.route, action.prefer) if target.route else None
        try:
            issued = bundle.issue(self._home, self._keys, action.plan, launch, backend, user)
            self._users.require_reach(self._home.bundle(target.name, launch), user)
            environment = self._base_environment(target, user) | issued.environment
            argv = _command(target, backend, self._home.state(target), release, environment["PATH"], user)
            log = logs.open_for(self._home, target.name, launch)
            job = Job(target, launch, argv, release, environment, issued.descriptors, log, user)

            def record(process: ProcessId) -> None:
                receipt = codec.dumps(replace(launch, started=issued.started(process)))
                disk.write(f"{self._home.launch(target.name, launch)}/{RECEIPT}", receipt, 0o600)

            return issued.started(await self._drivers[launch.workload.driver].start(job, record))
        except BaseException:
            if backend:
                self._ports.release((target.name, launch.id), backend.port)
            raise

    async def stop(self, name: str, action: actions.Stop) -> None:
        launch = action.launch if action.launch.started else self._receipt(name, action.launch)
        release = self._home.release(name, launch.workload, launch.release)
        await self._drivers[launch.workload.driver].stop(launch, release, action.grace)
        self._discard(name, launch)
        if launch.backend:
            self._ports.release((name, launch.id), launch.backend.port)

    def receipts(self, name: str) -> list[Launch]:
        """The launches that the disk knows of, whatever the record says."""
        directory = self._home.launches(name)
        entries = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
        return [found for entry in entries if (found := _read_receipt(f"{directory}/{entry}"))]

    def _receipt(self, name: str, launch: Launch) -> Launch:
        """A crash may have come between the start and its record."""
        return _read_receipt(self._home.launch(name, launch)) or launch

    def _discard(self, name: str, launch: Launch) -> None:
        disk.remove(self._home.bundle(name, launch))
        disk.remove(self._home.launch(name, launch))

    def _prepare_state(self, target: Target, user: User | None) -> None:
        if target.state is None:
            return
        path = self._home.state(target)
        disk.directory(path, 0o700, uid=user.uid if user else -1, gid=user.gid if user else -1)
        self._users.require_reach(path, user)

    def _base_environment(self, target: Target, user: User | None) -> dict[str, str]:
        home = user.directory if user else os.path.expanduser("~")
        if user and home is None:
            home = f"{self._home.target(target.name)}/home"
            disk.directory(home, 0o700, uid=user.uid, gid=user.gid)
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": home or "/",
            "USER": user.name if user else os.environ.get("USER", str(os.geteuid())),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
        }


def _read_receipt(directory: str) -> Launch | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return codec.loads(Launch, files.read(f"{directory}/{RECEIPT}"))
    return None


def _command(
    target: Target, backend: Address | None, state: str, release: str, path: str, user: User | None
) -> list[str]:
    words = [word.replace(STATE, state) for word in target.command]
    if backend:
        words = [word.replace(HOST, backend.host).replace(PORT, str(backend.port)) for word in words]
    return [access.find_program(words[0], release, path, user), *words[1:]]
