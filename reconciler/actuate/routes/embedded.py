"""The embedded gateways: one stock nginx for each listening socket, which outlives the reconciler."""

import asyncio
import json
import math
import os
import signal
import time
from collections import defaultdict
from dataclasses import astuple

from reconciler.actuate.routes import config, reloads
from reconciler.actuate.users import Users
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import disk, files, processes, sockets, spawn
from reconciler.linux.access import User
from reconciler.linux.exits import Exits
from reconciler.linux.processes import ProcessId
from reconciler.model.actions import Membership
from reconciler.model.target import Listener
from reconciler.observed import gateways, nginx_program, output
from reconciler.observed.gateways import Gateway

START_SECONDS = 10.0
STOP_SECONDS = 1.0


class EmbeddedNginx:
    def __init__(self, home: Home, users: Users, exits: Exits, program: str | None, pooled: range) -> None:
        self._home, self._users, self._exits, self._setting, self._pooled = home, users, exits, program, pooled
        self._paces: dict[str, reloads.Pace] = defaultdict(reloads.Pace)
        self._failed: dict[str, tuple[float, str]] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    def prepare(self, listener: Listener) -> int:
        """Lay out the directory, and give the group that may read its keys."""
        gateway = Gateway.of(self._home, listener)
        for inner in (gateway.claims, gateway.pairs):
            disk.directory(inner)
        if (master := gateway.live_master()) and not gateway.intact():
            self._furnish(gateway)
            spawn.send(master, signal.SIGUSR1)  # It opens its logs again.
        user = self._user() if listener.certificate and not listener.host_nginx else None
        return user.gid if user else -1

    async def start(self, wanted: Membership) -> None:
        listener = wanted.listener
        if Gateway.of(self._home, listener).live_master():
            return
        # All who share a listener ask at once. One attempt answers them all.
        when, why = self._failed.get(listener.key, (-1.0, ""))
        if time.monotonic() - when < reloads.GAP / 4:
            raise Refusal(why)
        try:
            await self._dismiss(listener)
            await self._launch(wanted)
        except Refusal as refusal:
            self._failed[listener.key] = time.monotonic(), str(refusal)
            raise

    async def reload(self, wanted: Membership) -> None:
        listener, gateway = wanted.listener, Gateway.of(self._home, wanted.listener)
        master, path = gateway.live_master(), self._home.fragment(listener)
        if master is None:
            raise Refusal(f"the gateway on {listener.address} has died")
        if gateways.fragment_in(path) == wanted.fragment and gateway.loaded():
            return  # Another target on this listener has just repaired it.
        await self._paces[listener.key].turn()
        self._configure(wanted)
        with reloads.Staged(gateway, path, wanted.fragment):
            earlier, complaint = nginx_program.accepting(master.pid), reloads.complaints(gateway.error_log)
            self._paces[listener.key].mark()
            spawn.send(master, signal.SIGHUP)
            await reloads.confirm(master.pid, earlier, complaint)

    async def stop(self, listener: Listener) -> None:
        await self._dismiss(listener)
        self._failed.pop(listener.key, None)

    async def _launch(self, wanted: Membership) -> None:
        listener, gateway = wanted.listener, Gateway.of(self._home, wanted.listener)
        directory = gateway.path
        if obstacle := sockets.obstacle(listener.protocol, listener.address):
            raise Refusal(obstacle)
        self._configure(wanted)
        disk.write(self._home.fragment(listener), wanted.fragment.encode())
        disk.remove(gateway.unconfirmed_mark)
        master = spawn.spawn(
            # Under a relative prefix, resolving a selector takes three system calls, however deep the home lies.
            [nginx_program.find(self._setting), "-p", "./", "-e", "stderr", "-c", f"{directory}/nginx.conf"],
            directory=directory,
            environment={"PATH": os.environ.get("PATH", os.defpath)},
            marker=directory,
            log=gateway.error_log,
            user=self._user(),
            record=lambda process: disk.write(gateway.master_file, json.dumps(astuple(process)).encode()),
            low_ports=listener.address.port < 1024,
        )
        deadline = time.monotonic() + START_SECONDS
        # nginx forks its workers only once it listens.
        while not processes.children(master.pid):
            if not processes.alive(master) or time.monotonic() > deadline:
                await spawn.kill(master, directory, directory, self._exits)
                said = output.tail(gateway.error_log).rpartition("\n")[2]
                raise Refusal(f"nginx did not start: {said or 'it said nothing'}")
            await asyncio.sleep(0.002)

    async def _dismiss(self, listener: Listener) -> None:
        """Free the socket, but let requests finish. Workers that outlived their master still hold it."""
        gateway = Gateway.of(self._home, listener)
        master = gateway.master()
        if master is None and not sockets.bind_error(listener.protocol, listener.address):
            return
        tree = await asyncio.to_thread(gateway.processes)
        # A UDP flow never finishes, so there is nothing to wait for.
        for number in (signal.SIGTERM if listener.driver == "udp" else signal.SIGQUIT, signal.SIGKILL):
            for process in tree:
                spawn.send(process, number)
            deadline = time.monotonic() + STOP_SECONDS
            while _holds_socket(listener, tree) and time.monotonic() < deadline:
                await asyncio.sleep(0.002)
            if not _holds_socket(listener, tree):
                break
        # Only a master is the loop's child, but with its file gone any of these may be that.
        for process in [master] if master else tree:
            await self._exits.wait(process, 0.2)
            task = asyncio.create_task(self._collect(process))
            self._leaving.add(task)
            task.add_done_callback(self._leaving.discard)

    async def _collect(self, master: ProcessId) -> None:
        await self._exits.wait(master, math.inf)
        self._exits.forget(master)

    def _configure(self, wanted: Membership) -> None:
        """Everything but the fragment depends on the host alone, and is written afresh whenever nginx reads it."""
        gateway, user = Gateway.of(self._home, wanted.listener), self._user()
        main = config.main(
            wanted, nginx_program.find(self._setting), self._pooled, as_root=bool(user and user.uid == 0)
        )
        guard = files.read(self._home.challenge_guard)
        disk.write(f"{gateway.path}/nginx.conf", main.encode())
        disk.write(f"{gateway.path}/challenge.conf", guard, 0o640, gid=user.gid if user else -1)
        self._furnish(gateway)

    def _furnish(self, gateway: Gateway) -> None:
        """All that `Gateway.intact` asks for."""
        for passable in (gateway.path, gateway.claims, gateway.pairs):
            os.chmod(passable, 0o755)
        disk.directory(gateway.scratch, 0o700)
        for log in (gateway.access_log, gateway.error_log):
            if not os.path.exists(log):
                disk.create(log, b"", 0o600)
        if user := self._user():
            for own in (gateway.scratch, gateway.access_log, gateway.error_log):
                os.chown(own, user.uid, user.gid)

    def _user(self) -> User | None:
        return self._users.helper("gateway", self._home.gateways, nginx_program.find(self._setting))


def _holds_socket(listener: Listener, tree: list[ProcessId]) -> bool:
    inodes = {each.inode for each in sockets.listeners(listener.protocol, listener.address.port)}
    return sockets.without_those_of(inodes, (each.pid for each in tree)) != inodes
