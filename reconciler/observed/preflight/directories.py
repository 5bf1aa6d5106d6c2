"""Whether a launch's directories can be made and reached, and whether it can write to its state."""

import itertools
import os
import shlex
import stat
from dataclasses import dataclass
from functools import cached_property

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.target import Target, Workload
from reconciler.observed import access, receipts, state, systemd
from reconciler.observed.access import User
from reconciler.observed.preflight import users

MOST_ENTRIES = 20_000
MOST_ENTRIES_BEFORE_A_FENCE = 1_000_000
"""The fingerprint will walk them all, while the app is down. This walk brings them into memory for it."""


def check(target: Target, user: User | None, home: Home, *, thorough: bool) -> None:
    workload = target.workload
    runner = _runner(target, workload, user)
    _check_own_directory(target.name, user, home)
    for path, key in ((workload.release_root, "release_root"), (workload.runtime_root, "runtime_root")):
        if path:
            require_creatable(path, key)
            access.require_reach(path, runner)
    if target.stateful:
        _check_lease(home.lease(target.name, workload), workload, runner)
    most = MOST_ENTRIES_BEFORE_A_FENCE if thorough else MOST_ENTRIES
    if target.state:
        directory = home.state(target)
        if not os.path.isdir(directory):
            require_creatable(directory, "state_root")
        if workload.state_root:
            _require_way(directory, runner)
        if os.path.isdir(directory):
            _Writer(target, runner, home).require_able(directory, most)
    for path in workload.sandbox.read_write_paths:
        _require_way(path, runner)
        if target.stateful:
            for _ in itertools.islice(state.walk(path), most):
                pass  # The walk refuses what a fingerprint could not read.


def require_creatable(directory: str, key: str) -> None:
    """Refuse a directory that the reconciler could not create, or create a file in."""
    nearest = directory
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        kind = "is not a directory" if os.path.exists(nearest) else "is a symlink that leads nowhere"
        raise Refusal(f"{nearest} {kind}; correct that, or `{key}`")
    if not os.access(nearest, os.W_OK | os.X_OK):
        why = "is on a read-only file system" if _is_read_only(nearest) else "is closed to the user that runs reconcile"
        raise Refusal(f"nothing can be created in {directory}, as {nearest} {why}; correct that, or `{key}`")


def _runner(target: Target, workload: Workload, user: User | None) -> User | None:
    return systemd.unit_user(target, workload, user) if user and workload.driver == "systemd-transient" else user


def _check_own_directory(name: str, user: User | None, home: Home) -> None:
    """The target's own group opens it, and a copy of a home may have lost that."""
    directory = home.target(name)
    if access.barrier(directory, user) is None:
        return
    _require_way(directory, user)
    gid = users.own(home, f"app-{name}").gid
    if gid != access.STRANGER.gid:
        path = shlex.quote(directory)
        raise Refusal(f"{user} cannot enter {directory}; run `chgrp {gid} {path} && chmod g+rx {path}` as root")


def _is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def _require_way(path: str, user: User | None) -> None:
    """Refuse a path whose surroundings are closed. What is wrong with the path itself needs other advice."""
    if access.barrier(path, user) != os.path.realpath(path):
        access.require_reach(path, user)


def _check_lease(path: str, workload: Workload, user: User | None) -> None:
    require_creatable(os.path.dirname(path), "process_write_lease.record_path")
    if not workload.lease_path:
        return
    access.require_reach(os.path.dirname(path), user)
    for file in (path, f"{path}.lock"):
        if os.path.lexists(file) and not (os.path.isfile(file) and os.access(file, os.R_OK)):
            raise Refusal(f"{file} is not a readable file; remove it, or correct `process_write_lease.record_path`")


@dataclass(frozen=True)
class _Writer:
    """Judges an existing state directory, which the reconciler never gives to another owner by itself."""

    target: Target
    runner: User | None
    home: Home

    @cached_property
    def user(self) -> User:
        return self.runner or access.myself()

    def require_able(self, directory: str, most_entries: int) -> None:
        top = os.path.realpath(directory)
        if _is_read_only(top):
            raise Refusal(f"the state {directory} is on a read-only file system; mount it writable")
        blocked: dict[str, state.Entry] = {}
        for entry in itertools.islice(state.walk(top), most_entries):
            if entry.root not in blocked and self._is_blocked(entry, top):
                blocked[entry.root] = entry
        if blocked:
            first = next(iter(blocked.values()))
            mode = stat.S_IMODE(first.found.st_mode)
            raise Refusal(
                f"{self.user} could not write to {first.path} (owner {first.found.st_uid}:{first.found.st_gid}, "
                f"mode {mode:04o}); {self._advice(blocked)}"
            )

    def _is_blocked(self, entry: state.Entry, top: str) -> bool:
        found = entry.found
        wanted = os.R_OK | os.W_OK | (os.X_OK if stat.S_ISDIR(found.st_mode) else 0)
        if entry.path == top:
            return not access.permits(top, found, self.user, wanted)
        if not (stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode)):
            return False
        # The new user needs no more than the owner has: git, for one, keeps its files read-only.
        if access.permits(entry.path, found, self.user, wanted & found.st_mode >> 6):
            return False
        return not self._is_not_the_apps(entry, top)

    def _is_not_the_apps(self, entry: state.Entry, top: str) -> bool:
        """Whether the app does without it: the file system's own, or an operator's that it lives with already."""
        owner, behind_link = entry.found.st_uid, entry.root != top
        if owner == 0 and (behind_link or "/lost+found/" in f"{entry.path.removeprefix(top)}/"):
            return True
        return (owner == 0 or behind_link or owner in systemd.DYNAMIC_UIDS) and self._keeps_its_user is True

    @cached_property
    def _keeps_its_user(self) -> bool | None:
        """Whether the launches that exist have the same user. None if there are none."""
        launches = receipts.of_target(self.home, self.target.name)
        return all(self._has_same_user(launch.workload) for launch in launches) if launches else None

    def _has_same_user(self, workload: Workload) -> bool:
        try:
            earlier = _runner(self.target, workload, users.of_app(self.home, self.target.name, workload))
        except Refusal:
            return False  # That user or group has been deleted.
        return earlier is None or (earlier.uid, earlier.gid) == (self.user.uid, self.user.gid)

    def _advice(self, blocked: dict[str, state.Entry]) -> str:
        name, user, paths = self.target.name, self.user, shlex.join(blocked)
        if user.uid == access.STRANGER.uid:
            return f"it gets its uid at its first deploy, so `reconcile up {name}` will name the `chown` to run"
        if user.uid == systemd.DYNAMIC_UIDS[0]:
            fix = f"chgrp -R {user.gid} {paths} && chmod -R g=u {paths}"
        else:
            fix = f"chown -R {user.uid}:{user.gid} {paths}"
        top = next(iter(blocked.values()))
        if top.path == top.root and stat.S_ISDIR(top.found.st_mode) and top.found.st_mode & 0o700 != 0o700:
            fix = f"chmod u+rwx {shlex.quote(top.path)} && {fix}"
        # The launch that is running would lose its files.
        first = f"`reconcile down {name}`, then " if self._keeps_its_user is False else ""
        return f"run {first}`{fix}` as root, then `reconcile up {name}`"
