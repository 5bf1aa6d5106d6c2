"""The `systemd-transient` driver: one hardened unit for each launch."""

import contextlib
import grp
import re
import signal
from collections.abc import Callable, Iterator
from dataclasses import replace

from reconciler.actuate import commands, disk
from reconciler.actuate.users import Users
from reconciler.actuate.workloads.driver import Job
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.record import Launch, ProcessId
from reconciler.observed import output, processes, systemd
from reconciler.observed.access import User
from reconciler.wire import contract

ISOLATION = (
    "Type=exec",
    "Restart=no",
    "KillMode=mixed",
    "TimeoutStopSec=10",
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
FIRST_DYNAMIC_UID = 61184
# Without OpenFile=, a shell opens the unit's own copies of the keys.
OPEN_KEYS = 'export LISTEN_PID=$$; exec "$@" 3<"${}" 4<"${}"'


class SystemdDriver:
    def __init__(self, home: Home, exits: processes.Exits) -> None:
        self._home, self._exits = home, exits

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        unit, version, argv = _unit(job.launch), systemd.version(), job.argv
        environment = {"HOME": "/tmp", processes.MARKER: job.launch.id, **job.environment}
        environment |= {variable: f"/run/credentials/{unit}/{variable}" for variable in job.private}
        properties = [*ISOLATION, *self._identity(job), *self._mounts(job), *_limits(job)]
        properties += [f"LoadCredential={variable}:{path}" for variable, path in job.private.items()]
        # Before that version, a uid of its own with ProtectProc= hides other processes and keeps signals from them.
        properties += ["PrivatePIDs=yes"] if version >= systemd.PRIVATE_PIDS else []
        if job.descriptors and version >= systemd.OPEN_FILE:
            for variable, name in zip(job.descriptors, contract.DESCRIPTOR_NAMES.split(":"), strict=True):
                properties.append(f"OpenFile={_escaped(job.private[variable])}:{name}:read-only")
        elif job.descriptors:
            environment |= {"LISTEN_FDS": "2", "LISTEN_FDNAMES": contract.DESCRIPTOR_NAMES}
            argv = ["/bin/sh", "-c", OPEN_KEYS.format(*job.descriptors), "sh", *argv]
        # Any user can ask systemd for a unit's Environment=, so the values go through a file.
        variables = f"{self._home.launch(job.target.name, job.launch)}/environment"
        disk.create(
            variables, "".join(f"{name}={_quoted(value)}\n" for name, value in environment.items()).encode(), 0o600
        )
        disk.write(job.log, b"", 0o600)
        properties += [f"EnvironmentFile={variables}", f"StandardOutput=append:{job.log}", "StandardError=inherit"]
        await commands.run(
            "systemd-run",
            "--quiet",
            "--collect",
            f"--unit={unit}",
            f"--description=Idunn {job.target.name} {job.launch.id}",
            f"--working-directory={job.directory}",
            *(f"--property={each}" for each in properties),
            "--",
            argv[0],
            *(word.replace("$", "$$") for word in argv[1:]),
        )
        process = processes.identify(int(await _show(unit, "MainPID")))
        if process is None:
            tail = output.tail(job.log, output.secrets_of(job.target)).replace("\n", "\n  ")
            raise Refusal(f"the app ended at once; its output ends with:\n  {tail}")
        record(process)
        return process

    async def stop(self, launch: Launch, directory: str, grace: float) -> None:
        unit, process = _unit(launch), launch.started.process if launch.started else None
        if not (grace and process and _hears_sigterm(process)):
            with contextlib.suppress(Refusal):  # The unit may be gone already.
                await commands.run("systemctl", "kill", "--signal=KILL", "--", unit)
        try:
            await commands.run("systemctl", "stop", "--", unit)
        except Refusal:
            if await _show(unit, "ActiveState") not in ("inactive", "failed"):
                raise
        if process:
            self._exits.forget(process)

    def _identity(self, job: Job) -> Iterator[str]:
        """With `state_group`, as under Idunn: a new user for each launch, and state that the group owns."""
        target, group = job.target, job.launch.workload.sandbox.group
        user = User("its unit's", FIRST_DYNAMIC_UID, 0) if group and not target.workload.user else job.user
        if user is None:
            raise Refusal("the systemd-transient driver needs root")
        user = replace(user, gid=_gid(group)) if group else user
        if target.state:
            disk.directory(
                self._home.state(target), 0o2770 if group else 0o700, uid=0 if group else user.uid, gid=user.gid
            )
        for path in self._home.needed_by(target, job.launch):
            if not path.startswith(f"{self._home.path}/"):
                Users.require_reach(path, user)
        if group:
            yield f"Group={group}"
        if user.uid != FIRST_DYNAMIC_UID:
            yield f"User={target.workload.user or user.uid}"

    def _mounts(self, job: Job) -> Iterator[str]:
        """The home is replaced by an empty one, into which only this launch's own paths are mounted."""
        target, sandbox = job.target, job.launch.workload.sandbox
        writable = [*([self._home.state(target)] if target.state else []), *sandbox.read_write_paths]
        yield f"TemporaryFileSystem={_listed(_escaped(self._home.path))}:ro"
        for path in dict.fromkeys((*self._home.needed_by(target, job.launch), *sandbox.read_only_paths, *writable)):
            yield f"{'BindPaths' if path in writable else 'BindReadOnlyPaths'}={_listed(path)}"


def _limits(job: Job) -> Iterator[str]:
    sandbox = job.launch.workload.sandbox
    if sandbox.memory_mebibytes:
        yield f"MemoryMax={sandbox.memory_mebibytes}M"
    if sandbox.cpu_quota_percent:
        yield f"CPUQuota={sandbox.cpu_quota_percent}%"
    if not sandbox.network:
        yield "PrivateNetwork=yes"
    yield "DevicePolicy=closed" if sandbox.devices else "PrivateDevices=yes"
    yield from (f"DeviceAllow={device} rw" for device in sandbox.devices)


def _unit(launch: Launch) -> str:
    return f"{launch.workload.sandbox.unit_prefix}-{launch.id.removeprefix('sha256-')}.service"


async def _show(unit: str, name: str) -> str:
    return (await commands.run("systemctl", "show", f"--property={name}", "--value", "--", unit)).strip()


def _hears_sigterm(process: ProcessId) -> bool:
    """As pid 1 of its own namespace, an app with no handler would sit out the signal that should end it."""
    status = processes.proc(process.pid, "status").decode(errors="replace")
    handled = sum(int(mask, 16) for mask in re.findall(r"^Sig(?:Cgt|Blk):\s+(\w+)", status, re.MULTILINE))
    return bool(handled >> (signal.SIGTERM - 1) & 1) or not re.search(r"^NSpid:.*\s\d+\s+1$", status, re.MULTILINE)


def _gid(group: str) -> int:
    try:
        return (grp.getgrgid(int(group)) if group.isdigit() else grp.getgrnam(group)).gr_gid
    except KeyError:
        raise Refusal(f"there is no group {group}; create it, or change `state_group`") from None


def _listed(word: str) -> str:
    """One item of a property that is a list."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def _quoted(value: str) -> str:
    """A value in an environment file."""
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"'


def _escaped(path: str) -> str:
    """One field of a property whose fields are separated by colons."""
    return re.sub(r"[:\\]", r"\\\g<0>", path)
