"""Starts and stops launches. What is common to all drivers happens here."""

import contextlib
import os
from dataclasses import replace

from reconciler.actuate import disk, leases, logs
from reconciler.actuate.keys import Keys
from reconciler.actuate.users import Users
from reconciler.actuate.workloads import bundle
from reconciler.actuate.workloads.driver import Driver, Job
from reconciler.actuate.workloads.ports import Ports
from reconciler.actuate.workloads.process import ProcessDriver
from reconciler.actuate.workloads.systemd import SystemdDriver
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model import actions, codec
from reconciler.model.record import Launch, Plan, ProcessId, Started
from reconciler.model.target import HOST, PORT, STATE, Address
from reconciler.observed import access, files, processes
from reconciler.observed.exits import Exits

RECEIPT = "launch.json"


class Workloads:
    def __init__(self, home: Home, keys: Keys, users: Users, ports: Ports, exits: Exits) -> None:
        self._home, self._keys, self._users, self._ports = home, keys, users, ports
        self._drivers: dict[str, Driver] = {
            "process": ProcessDriver(home, exits),
            "systemd-transient": SystemdDriver(home, exits),
        }

    async def start(self, action: actions.Start) -> Started:
        target, launch = action.plan.target, action.launch
        if os.path.exists(self._home.launch(target.name, launch)):
            # A crash cut an earlier try short, perhaps after its receipt but before its program could run.
            earlier = self._receipt(target.name, launch)
            if earlier.started and processes.alive(earlier.started.process):
                return earlier.started
            await self._end(target.name, earlier, 0)
        backend = self._ports.claim(target.name, target.route, action.prefer) if target.route else None
        return await self._start(action.plan, launch, backend)

    async def stop(self, name: str, action: actions.Stop) -> None:
        await self._end(
            name, action.launch if action.launch.started else self._receipt(name, action.launch), action.grace
        )

    def receipts(self, name: str) -> list[Launch]:
        """The launches that the disk knows of, whatever the record says."""
        directory = self._home.launches(name)
        entries = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
        return [found for entry in entries if (found := _read_receipt(f"{directory}/{entry}"))]

    async def _start(self, plan: Plan, launch: Launch, backend: Address | None) -> Started:
        target, user = plan.target, self._users.app(plan.target)
        release = self._home.release(target.name, launch.workload, launch.release)
        if not os.path.isdir(release):
            raise Refusal(f"its sealed release {release} is gone; `reconcile up {target.name}` seals a new one")
        if target.stateful:
            leases.prepare(self._home, target.name, launch)
        issued = bundle.issue(self._home, self._keys, plan, launch, backend)
        words = [word.replace(STATE, self._home.state(target)) for word in target.command]
        if backend:
            words = [word.replace(HOST, backend.host).replace(PORT, str(backend.port)) for word in words]
        argv = [access.find_program(words[0], release, issued.environment["PATH"], user), *words[1:]]
        log = logs.open_for(self._home, target.name, launch)
        job = Job(target, launch, argv, release, issued.environment, issued.private, issued.descriptors, log, user)

        def record(process: ProcessId) -> None:
            receipt = codec.dumps(replace(launch, started=issued.started(process)))
            disk.write(f"{self._home.launch(target.name, launch)}/{RECEIPT}", receipt, 0o600)

        return issued.started(await self._drivers[launch.workload.driver].start(job, record))

    async def _end(self, name: str, launch: Launch, grace: float) -> None:
        release = self._home.release(name, launch.workload, launch.release)
        await self._drivers[launch.workload.driver].stop(launch, release, grace)
        disk.remove(self._home.bundle(name, launch))
        disk.remove(self._home.launch(name, launch))

    def _receipt(self, name: str, launch: Launch) -> Launch:
        """A crash may have come between the start and its record."""
        return _read_receipt(self._home.launch(name, launch)) or launch


def _read_receipt(directory: str) -> Launch | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return codec.loads(Launch, files.read(f"{directory}/{RECEIPT}"))
    return None
