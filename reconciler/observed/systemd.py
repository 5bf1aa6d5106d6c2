"""What the host's systemd can do. A limit that it would accept and not enforce is refused."""

import functools
import os
import re
from dataclasses import replace
from pathlib import Path

from reconciler.errors import Refusal
from reconciler.linux import access, commands
from reconciler.linux.access import User
from reconciler.model.target import Target, Workload

OLDEST, OPEN_FILE, PRIVATE_PIDS = 247, 253, 257
CGROUPS = Path("/sys/fs/cgroup")
DYNAMIC_UIDS = range(61184, 65520)
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
"""In a unit, these are empty."""


def running() -> bool:
    return os.path.isdir("/run/systemd/system")


@functools.cache
def version() -> int:
    said = commands.run("systemctl", "--version", seconds=10)
    return int(found[0]) if (found := re.search(r"\d+", said)) else 0


def require_able(target: Target, home: str) -> None:
    sandbox = target.workload.sandbox
    if os.geteuid() or not running():
        raise Refusal('the systemd-transient driver needs root and a running systemd; use driver = "process"')
    if version() < OLDEST:
        raise Refusal(f"systemd {version()} lacks LoadCredential= and ProtectProc=; the driver needs {OLDEST} or newer")
    if target.workload.user and version() < PRIVATE_PIDS:
        raise Refusal(
            f"systemd {version()} lacks PrivatePIDs=, so an app that runs as {target.workload.user} could signal "
            "that user's other processes; drop `workload.user` and --run-as, or use the process driver"
        )
    for key, controller in (("memory_mebibytes", "memory"), ("cpu_quota_percent", "cpu")):
        if getattr(sandbox, key) and not _has_controller(controller):
            raise Refusal(f"systemd has no {controller} controller here, so `{key}` would not be enforced; remove it")
    _require_carried(target, home)
    for path in (*sandbox.read_only_paths, *sandbox.read_write_paths, *sandbox.devices):
        if not os.path.exists(path) or (path in sandbox.devices and " " in path):
            raise Refusal(f"systemd cannot give it {path}; create that, or take it out of the binding")


def unit_user(target: Target, workload: Workload, user: User) -> User:
    """Whom a unit runs as, given the target's `user`. The first dynamic uid stands for any of them.

    Each launch gets a new user, as under Idunn, unless the app writes files that no `state_group` owns.
    """
    sandbox = workload.sandbox
    writes_as_itself = (target.state or sandbox.read_write_paths) and not sandbox.group
    if not (workload.user or writes_as_itself):
        user = User("its unit's", DYNAMIC_UIDS[0], user.gid)
    return replace(user, gid=access.group_id(sandbox.group)) if sandbox.group else user


def _require_carried(target: Target, home: str) -> None:
    """Refuse text that systemd would lose or change.

    257 takes these paths, then misreads them when it hands the unit to its executor. They are refused on
    every version, so that upgrading systemd cannot keep an admitted release from restarting.
    """
    workload, sandbox = target.workload, target.workload.sandbox
    if re.search(r"""[\s"':\\]""", home):
        raise Refusal(f"systemd would misread the space, quote, colon or backslash in {home}; choose another --home")
    roots = workload.release_root, workload.runtime_root, workload.state_root, workload.lease_path
    for path in (*roots, *sandbox.read_only_paths, *sandbox.read_write_paths, *sandbox.devices):
        if path and re.search(r"[\"']", path):
            raise Refusal(f"systemd would misread the quote in {path}; rename that")
    for name in target.environment.keys() | target.secret_files.keys():
        if name[0].isdigit():
            raise Refusal(f"systemd would drop the variable {name}, as it starts with a digit; rename it")
    texts = {f"the variable {name}": value for name, value in target.environment.items()}
    for what, text in (texts | {"the command": "".join(target.command)}).items():
        if any(0xFDD0 <= point <= 0xFDEF or point & 0xFFFE == 0xFFFE for point in map(ord, text)):
            raise Refusal(f"systemd cannot pass on {what}, as it holds a Unicode noncharacter; remove that")


def _has_controller(name: str) -> bool:
    unified = CGROUPS / "cgroup.controllers"
    return name in unified.read_text().split() if unified.exists() else (CGROUPS / name).is_dir()
