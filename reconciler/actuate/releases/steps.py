"""Runs a recipe's steps, each runner in its own writable copy of the frozen source."""

import asyncio
import contextlib
import math
import os
import pwd
import resource
import shutil
import signal
import threading
from dataclasses import dataclass, replace

from reconciler.actuate.releases import containers, room, trees
from reconciler.actuate.releases.room import Room
from reconciler.errors import Abandoned, Refusal
from reconciler.linux import async_commands, disk, files, programs, spawn
from reconciler.linux.access import User
from reconciler.linux.exits import SUCCESS, Exits
from reconciler.linux.processes import ProcessId
from reconciler.model import codec
from reconciler.model.build import BuildPlan, Step
from reconciler.observed import output

NICENESS = 10


@dataclass(frozen=True)
class Running:
    """On disk while a step runs, so that one that outlives the reconciler can be ended."""

    process: ProcessId
    engine: str | None


@dataclass(frozen=True)
class BuildRunner:
    work: str
    log: str
    user: User | None
    exits: Exits
    engine_setting: str | None = None

    async def build(self, build: BuildPlan, secrets: set[str]) -> dict[str | None, str]:
        """Gives each runner's workspace, and under None the frozen source."""
        await self.halt()
        contained = any(runner.container for runner in build.runners.values())
        engine = await containers.engine(self.engine_setting) if contained else ""
        places: dict[str | None, str] = {None: f"{self.work}/source"}
        for number, name in enumerate(build.runners):
            places[name] = f"{self.work}/runner-{number}"
            await self._furnish(build, name, places[name])
        disk.write(self.log, b"", 0o600)
        for step in build.steps:
            stamped = replace(step, environment={**step.environment, build.stamp_variable: build.revision})
            ending = await self._run(build, stamped, places[step.runner], engine)
            if ending != SUCCESS:
                lines = output.tail(self.log, secrets).splitlines()
                raise Refusal("\n  ".join([f"the step {step.id} {ending}; the build's output ends with:", *lines]))
        return places

    async def halt(self) -> None:
        """End the last step with all that it left, so that nothing changes a workspace while it is read."""
        path = f"{self.work}/step.json"
        with contextlib.suppress(FileNotFoundError, ValueError):
            running = codec.loads(Running, files.read(path))
            await self._tell(running.engine, "kill")
            await spawn.kill(running.process, self.work, self.work, self.exits)
            # A client that is killed removes nothing, and the container's name would stay taken.
            await self._tell(running.engine, "rm", "--force")
        disk.remove(path)

    async def _tell(self, engine: str | None, *verb: str) -> None:
        if engine:
            with contextlib.suppress(Refusal):  # The container is already gone, unless its step was cut short.
                await async_commands.run(engine, *verb, self._container_name)

    @property
    def _container_name(self) -> str:
        return f"reconcile-{os.path.basename(self.work)}"

    def _user_of(self, build: BuildPlan, runner: str) -> User | None:
        container = build.runners[runner].container
        return containers.user_of(container, self.user) if container else self.user

    async def _furnish(self, build: BuildPlan, runner: str, workspace: str) -> None:
        user, cache = self._user_of(build, runner), build.runners[runner].cache
        owner = None if os.geteuid() else user
        await trees.in_thread(lambda stop: _copy_writable(f"{self.work}/source", workspace, stop))
        for pinned in (each for each in build.inputs if each.runner == runner):
            from reconciler.actuate.releases import downloads  # Few hosts need an HTTP client in memory.

            await downloads.fetch(pinned, workspace)
        if owner:
            await asyncio.to_thread(_hand_over, workspace, owner)
        for private in (f"{workspace}.home", *([cache] if cache else [])):
            disk.owned_directory(private, owner)

    async def _run(self, build: BuildPlan, step: Step, workspace: str, engine: str) -> str | None:
        runner, user = build.runners[step.runner], self._user_of(build, step.runner)
        directory = trees.inside(workspace, step.directory)
        if not os.path.isdir(directory):
            raise Refusal(f"the step {step.id} has no working directory {step.directory}")
        if runner.container and user:
            argv = containers.command(engine, self._container_name, runner, runner.container, step, user, workspace)
            directory, environment, user = self.work, dict(os.environ), None
        else:
            environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": f"{workspace}.home"}
            environment |= {"USER": user.name if user else _own_name(), "LANG": "C.UTF-8", **step.environment}
            argv = [programs.find(step.argv[0], directory, environment["PATH"], user), *step.argv[1:]]

        what = f"the step {step.id}"
        rooms = [Room(place) for place in (workspace, runner.cache) if place]
        largest_file = max(each.require(room.MIB, what) for each in rooms)

        def record(process: ProcessId) -> None:
            os.setpriority(os.PRIO_PROCESS, process.pid, max(NICENESS, os.nice(0)))
            # One write can be quicker than the watch. Only a lower limit can be set, and not on every user.
            with contextlib.suppress(PermissionError, ValueError):
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))
            disk.write(f"{self.work}/step.json", codec.dumps(Running(process, engine if runner.container else None)))

        with open(self.log, "a") as log:
            print(f"--- {step.id}: {' '.join(step.argv)}", file=log)
        process = spawn.spawn(
            argv, directory=directory, environment=environment, marker=self.work, log=self.log, user=user, record=record
        )
        try:
            with room.watched(rooms, what, lambda: _kill_group(process)):
                ending = await self.exits.wait(process, math.inf)
            if ending != SUCCESS:
                for each in rooms:
                    each.require(room.MIB, what)
            return ending
        finally:
            await self.halt()


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return os.environ.get("USER", str(os.geteuid()))


def _kill_group(process: ProcessId) -> None:
    """Quick, and safe from any thread. `halt` then ends whatever had left the group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _copy_writable(source: str, workspace: str, stop: threading.Event) -> None:
    space = Room(os.path.dirname(workspace))

    def copy(original: str, duplicate: str) -> None:
        if stop.is_set():
            raise Abandoned
        space.take(os.path.getsize(original), "copying the source for a build")
        shutil.copyfile(original, duplicate)
        os.chmod(duplicate, os.stat(original).st_mode | 0o200)

    disk.remove(workspace)
    shutil.copytree(source, workspace, symlinks=True, copy_function=copy)
    for parent, _, _ in os.walk(workspace):
        os.chmod(parent, 0o700 if parent == workspace else 0o755)


def _hand_over(workspace: str, owner: User) -> None:
    """From the bottom up, so that the build's user cannot enter until all is its own."""
    for parent, directories, names in os.walk(workspace, topdown=False):
        for name in (*directories, *names):
            os.lchown(f"{parent}/{name}", owner.uid, owner.gid)
    os.chown(workspace, owner.uid, owner.gid)
