"""Starts and stops launches. What is common to all drivers happens here."""

import asyncio
import os
import signal
import weakref
from dataclasses import replace

from reconciler.actuate import leases, writers
from reconciler.actuate.keys import Keys
from reconciler.actuate.logs import Logs
from reconciler.actuate.users import Users
from reconciler.actuate.workloads import bundle, connections
from reconciler.actuate.workloads.driver import Driver, Job
from reconciler.actuate.workloads.ports import Ports
from reconciler.actuate.workloads.process import ProcessDriver
from reconciler.actuate.workloads.stopping import Stopper
from reconciler.actuate.workloads.systemd import SystemdDriver
from reconciler.drivers import handles
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import disk, processes, programs, sockets, threads
from reconciler.linux.access import User
from reconciler.linux.exits import Exits
from reconciler.linux.processes import ProcessId
from reconciler.model import actions
from reconciler.model.facts import StopReport
from reconciler.model.record import Launch, Release, Started
from reconciler.model.target import HOST, PORT, STATE, Address
from reconciler.observed import output, receipts


class Workloads:
    def __init__(self, home: Home, keys: Keys, users: Users, ports: Ports, logs: Logs, exits: Exits) -> None:
        self._logs = logs
        self._home, self._keys, self._users, self._ports, self._exits = home, keys, users, ports, exits
        self._drivers: dict[str, Driver] = {"process": ProcessDriver(home), "systemd-transient": SystemdDriver(home)}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def start(self, action: actions.Start) -> Started:
        target, launch = action.release.target, action.launch
        async with self._lock(launch):
            if os.path.exists(self._home.launch(target.name, launch)):
                # A crash cut an earlier try short, perhaps after its receipt but before its program could run.
                earlier = self._as_started(target.name, launch)
                if earlier.started and processes.alive(handles.process_of(earlier.started.handle)):
                    return earlier.started
                await self._end(target.name, earlier, 0)
            backend = self._ports.claim(target.name, target.route, action.prefer) if target.route else None
            return await self._start(action, backend)

    async def stop(self, name: str, action: actions.Stop) -> StopReport:
        async with self._lock(action.launch):
            launch, listener = self._as_started(name, action.launch), action.listener
            backend, closing, still_open = launch.backend, None, 0
            if listener and backend and listener.protocol == "tcp":
                still_open = sockets.connections(backend)
                if listener.driver == "tcp":
                    closing = asyncio.create_task(connections.keep_closing(self._home, listener, backend))
            try:
                return StopReport(still_open, await self._end(name, launch, self._grace(name, action)))
            finally:
                if closing:
                    closing.cancel()

    def _grace(self, name: str, action: actions.Stop) -> float:
        """The time that is left. It runs only from the signal, which a loop that was stopped just then never sent."""
        started = action.launch.started
        unasked = (
            started
            and processes.alive(handles.process_of(started.handle))
            and not os.path.exists(self._asked_file(name, action.launch))
        )
        return action.launch.workload.stop_seconds if unasked and not action.hurried else action.grace

    def _asked_file(self, name: str, launch: Launch) -> str:
        return f"{self._home.launch(name, launch)}/asked"

    def _lock(self, launch: Launch) -> asyncio.Lock:
        """A start that stalled may still be under way when its launch is stopped."""
        return self._locks.setdefault(launch.id, asyncio.Lock())

    async def _start(self, action: actions.Start, backend: Address | None) -> Started:
        release, launch, name = action.release, action.launch, action.release.target.name
        user = self._users.app(release.target)
        job, issued = await threads.run(lambda: self._prepare(action, backend, user))

        def record(process: ProcessId) -> None:
            receipt = receipts.encode(replace(launch, started=issued.started(process)))
            disk.write(f"{self._home.launch(name, launch)}/{receipts.FILE}", receipt, 0o600)

        try:
            with self._logs.keeper.pipe(job.log):
                started = issued.started(await self._drivers[launch.workload.driver].start(job, record))
            if action.writes_at_once:
                await threads.run(lambda: writers.record(self._home, release, replace(launch, started=started)))
        finally:
            if job.lock is not None:
                os.close(job.lock)
        return started

    def _prepare(self, action: actions.Start, backend: Address | None, user: User | None) -> tuple[Job, bundle.Bundle]:
        """Put on disk all that the launch needs. It runs in a thread, as a binding's paths may be on any mount."""
        release, launch, target = action.release, action.launch, action.release.target
        release_path = self._home.release(target.name, launch.workload, launch.directory_id)
        if not os.path.isdir(release_path):
            raise Refusal(f"its sealed release {release_path} is gone; `reconcile up {target.name}` seals a new one")
        issued = bundle.issue(self._home, self._keys, release, launch, backend)
        words = self._command(release, backend)
        argv = [programs.find(words[0], release_path, issued.environment["PATH"], user), *words[1:]]
        log = self._home.log(target.name, launch)
        self._logs.begin(log, issued.secrets | output.secrets_of(target))
        job = Job(target, launch, argv, release_path, issued.environment, issued.private, issued.descriptors, log, user)
        if target.stateful:
            leases.prepare(self._home, target.name, launch)
        self._drivers[launch.workload.driver].prepare(job)
        if action.writes_at_once:
            writers.record(self._home, release, launch)
        return replace(job, lock=writers.lock(self._home, target) if target.stateful else None), issued

    def _command(self, release: Release, backend: Address | None) -> list[str]:
        words = [word.replace(STATE, self._home.state(release.target)) for word in release.target.command]
        if backend:
            words = [word.replace(HOST, backend.host).replace(PORT, str(backend.port)) for word in words]
        return words

    async def _end(self, name: str, launch: Launch, grace: float) -> tuple[str, ...]:
        own, stopper = self._home.launch(name, launch), None
        if launch.started:
            stopper = Stopper(
                leader=handles.process_of(launch.started.handle),
                marker=launch.id,
                directory=self._home.release(name, launch.workload, launch.directory_id),
                signal=signal.Signals[f"SIG{launch.workload.stop_signal}"],
                asked_file=self._asked_file(name, launch),
                exits=self._exits,
            )
        killed = await self._drivers[launch.workload.driver].stop(launch, stopper, grace)
        await threads.run(lambda: disk.remove(self._home.bundle(name, launch)))
        disk.remove(own)
        return killed

    def _as_started(self, name: str, launch: Launch) -> Launch:
        """The launch with its process, also if a crash came between the start and its record."""
        return launch if launch.started else receipts.read(self._home.launch(name, launch)) or launch
