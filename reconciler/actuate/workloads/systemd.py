"""The `systemd-transient` driver: one hardened unit for each launch."""

import asyncio
import contextlib
import os
import re
import resource
from collections.abc import Callable, Iterator
from dataclasses import replace

from reconciler.actuate.workloads import unit_shell
from reconciler.actuate.workloads.driver import Job
from reconciler.actuate.workloads.stopping import Stopper
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.keeper import layout
from reconciler.linux import access, async_commands, disk, processes
from reconciler.linux.access import User
from reconciler.linux.processes import ProcessId
from reconciler.model.record import Launch
from reconciler.observed import output, systemd
from reconciler.wire import contract

ISOLATION = (
    "Type=exec",
    "Restart=no",
    "DynamicUser=yes",
    "NoNewPrivileges=yes",
    "PrivateMounts=yes",
    "PrivateTmp=yes",
    "ProtectControlGroups=yes",
    "ProtectKernelModules=yes",
    "ProtectKernelTunables=yes",
    "RestrictSUIDSGID=yes",
    "LockPersonality=yes",
    "SupplementaryGroups=",
    "CapabilityBoundingSet=",
    "AmbientCapabilities=",
    "ProtectSystem=strict",
    # As empty as with `yes`, but a release that lies below /home can still be mounted into it.
    "ProtectHome=tmpfs",
    "ProtectProc=invisible",
    "ProcSubset=all",
    "UMask=0007",
)
START_SECONDS = 30


class SystemdDriver:
    def __init__(self, home: Home) -> None:
        self._home = home

    def prepare(self, job: Job) -> None:
        target, user = job.target, _user(job)
        if target.state:
            mode, owner = (0o2770, 0) if target.workload.sandbox.group else (0o700, user.uid)
            disk.directory(self._home.state(target), mode, uid=owner, gid=user.gid)
            _require_writable(self._home.state(target), user)
        for path in self._home.needed_by(target, job.launch):
            if not path.startswith(f"{self._home.path}/"):
                access.require_reach(path, user)

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        unit, keys = _unit(job.launch), [job.private[variable] for variable in job.descriptors]
        piped = bool(keys) and systemd.version() < systemd.OPEN_FILE
        properties = [*ISOLATION, *_identity(job), *self._mounts(job), *_limits(job), *_stopping(job.launch)]
        properties += self._private(job, piped)
        pipe = layout.pipe_of(job.log)
        if not piped:
            properties += [f"StandardOutput=append:{pipe}", "StandardError=inherit"]
            named = zip(keys, contract.DESCRIPTOR_NAMES.split(":"), strict=False)
            properties += [f"OpenFile={_escaped(path)}:{name}:read-only" for path, name in named]
        arguments = [
            "--quiet",
            "--collect",
            f"--unit={unit}",
            f"--description=Idunn {job.target.name} {job.launch.id}",
            *(f"--property={each}" for each in properties),
            "--",
            # systemd expands variables in every word, which `$$` prevents.
            *(word.replace("$", "$$") for word in unit_shell.command(job, has_piped_keys=piped)),
        ]
        try:
            await (_run_piped(unit, arguments, keys, pipe) if piped else async_commands.run("systemd-run", *arguments))
        except Refusal as refusal:
            raise Refusal(f"{refusal}{await _last_words(job)}") from None
        process = await unit_shell.app_under(int(await _show(unit, "MainPID")))
        if process is None:
            raise Refusal(f"the app ended at once{await _last_words(job)}")
        record(process)
        return process

    async def stop(self, launch: Launch, stopper: Stopper | None, grace: float) -> tuple[str, ...]:
        unit, killed = _unit(launch), tuple[str, ...]()
        if stopper:
            # If the unit has no shell to pause, it is systemd that signals what outlives the app.
            killed = await replace(stopper, asks_orphans=unit_shell.pause(stopper.leader)).stop(grace)
        with contextlib.suppress(Refusal):  # The unit may be gone already.
            await async_commands.run("systemctl", "kill", "--signal=KILL", "--", unit)
        try:
            await async_commands.run("systemctl", "stop", "--", unit)
        except Refusal:
            if await _show(unit, "ActiveState") not in ("inactive", "failed"):
                raise
        return killed

    def _private(self, job: Job, piped: bool) -> Iterator[str]:
        """Any user can ask systemd for a unit's Environment=, so the values go through a file."""
        environment = {"HOME": "/tmp", **job.environment}
        environment |= {variable: f"/run/credentials/{_unit(job.launch)}/{variable}" for variable in job.private}
        environment |= {"LISTEN_FDS": "2", "LISTEN_FDNAMES": contract.DESCRIPTOR_NAMES} if piped else {}
        path = f"{self._home.launch(job.target.name, job.launch)}/environment"
        disk.create(path, "".join(f"{name}={_quoted(value)}\n" for name, value in environment.items()).encode(), 0o600)
        yield "EnvironmentFile=" + re.sub(r"[*?[{]", r"\\\g<0>", path)  # It is read as a pattern.
        yield from (f"LoadCredential={variable}:{source}" for variable, source in job.private.items())

    def _mounts(self, job: Job) -> Iterator[str]:
        """The home is replaced by an empty one, into which only this launch's own paths are mounted."""
        target, sandbox = job.target, job.launch.workload.sandbox
        writable = [*([self._home.state(target)] if target.state else []), *sandbox.read_write_paths]
        yield f"TemporaryFileSystem={self._home.path}:ro"
        for path in dict.fromkeys((*self._home.needed_by(target, job.launch), *sandbox.read_only_paths, *writable)):
            yield f"{'BindPaths' if path in writable else 'BindReadOnlyPaths'}={_listed(path)}"


def _user(job: Job) -> User:
    if job.user is None:
        raise Refusal("the systemd-transient driver needs root")
    return systemd.unit_user(job.target, job.launch.workload, job.user)


def _identity(job: Job) -> list[str]:
    user = _user(job)
    return [f"Group={user.gid}"] if user.uid == systemd.DYNAMIC_UIDS[0] else [f"Group={user.gid}", f"User={user.uid}"]


def _stopping(launch: Launch) -> Iterator[str]:
    """The loop stops a launch itself. These say what systemd does after a crash, or when it is told to stop it."""
    yield "KillMode=control-group"
    yield f"KillSignal=SIG{launch.workload.stop_signal}"
    # Later than the loop's own kill, which is reported.
    yield f"TimeoutStopSec={launch.workload.stop_seconds + 5:f}"
    # A shutdown stops the loop's unit first, and the loop then stops the apps in the order of their needs.
    yield f"Before={_own_unit()}"


def _own_unit() -> str:
    """The system service that this process runs in, or else the one that the docs install."""
    groups = processes.proc(os.getpid(), "cgroup").decode()
    found = re.search(r"/system\.slice/(?:.*/)?([\w@.-]+\.service)$", groups, re.MULTILINE)
    return found[1] if found else "reconcile.service"


def _limits(job: Job) -> Iterator[str]:
    sandbox = job.launch.workload.sandbox
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield f"LimitNOFILE={soft}:{hard}"  # What a child of the loop would inherit.
    if sandbox.memory_mebibytes:
        yield f"MemoryMax={sandbox.memory_mebibytes}M"
    if sandbox.cpu_quota_percent:
        yield f"CPUQuota={sandbox.cpu_quota_percent}%"
    # Before that version, a uid of its own with ProtectProc= hides other processes and keeps signals from them.
    if systemd.version() >= systemd.PRIVATE_PIDS:
        yield "PrivatePIDs=yes"
    if not sandbox.network:
        yield "PrivateNetwork=yes"
    yield "DevicePolicy=closed" if sandbox.devices else "PrivateDevices=yes"
    yield from (f"DeviceAllow={device} rw" for device in sandbox.devices)


async def _run_piped(unit: str, arguments: list[str], keys: list[str], pipe: str) -> None:
    """Rust apps accept only keys that root owns, and so only descriptors that root opened.

    `--pipe` hands three over. It then waits for the unit, which does not need it.
    """
    with open(keys[0], "rb") as first, open(keys[1], "rb") as second, open(pipe, "r+b", buffering=0) as said:
        client = await asyncio.create_subprocess_exec(
            async_commands.find("systemd-run"), "--pipe", *arguments, stdin=first, stdout=second, stderr=said
        )
    try:
        async with asyncio.timeout(START_SECONDS):
            while client.returncode is None and await _show(unit, "ActiveState") != "active":
                await asyncio.sleep(0.01)
    except TimeoutError:
        raise Refusal(f"systemd did not start {unit} within {START_SECONDS} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            client.kill()
        await client.wait()


async def _last_words(job: Job) -> str:
    """What goes wrong before the app runs, systemd tells only to its journal."""
    secrets, journal = output.stored_secrets(job.log) or (), ""
    with contextlib.suppress(Refusal):
        await async_commands.run("journalctl", "--sync")
        query = f"UNIT={_unit(job.launch)}", "--priority=err", "--lines=3", "--output=cat", "--quiet"
        journal = await async_commands.run("journalctl", *query)
    lines = [*output.tail(job.log).splitlines(), *output.clean(journal, secrets).splitlines()]
    return "\n  ".join(["; its output ends with:", *lines]) if lines else ""


def _require_writable(state: str, user: User) -> None:
    """A state directory that exists is never given to another owner."""
    found = os.stat(state)
    needed = 0o700 if found.st_uid == user.uid else 0o070 if found.st_gid == user.gid else 0o007
    if found.st_mode & needed != needed and "system.posix_acl_access" not in os.listxattr(state):
        owner = "`state_group`, with mode 2770" if user.uid == systemd.DYNAMIC_UIDS[0] else user
        raise Refusal(f"the app could not write to {state}; give that and what it holds to {owner}")


def _unit(launch: Launch) -> str:
    return f"{launch.workload.sandbox.unit_prefix}-{launch.id.removeprefix('sha256-')}.service"


async def _show(unit: str, name: str) -> str:
    return (await async_commands.run("systemctl", "show", f"--property={name}", "--value", "--", unit)).strip()


def _listed(word: str) -> str:
    """One item of a property that is a list."""
    return '"' + word.replace("\\", "\\\\") + '"'


def _quoted(value: str) -> str:
    """A value in an environment file."""
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"'


def _escaped(path: str) -> str:
    """The first field of OpenFile=, which knows only C's escapes. A target's name may hold a colon."""
    return path.replace(":", r"\x3a")
