"""Checks that an app's user can write to the files that are there already, and says how to hand them over if not.

The reconciler never gives an existing directory to another owner by itself.
"""

import itertools
import os
import shlex
import stat
from dataclasses import dataclass
from functools import cached_property

from reconciler.drivers.systemd import abilities
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import access
from reconciler.linux.access import User
from reconciler.model.target import Target
from reconciler.observed import receipts, state
from reconciler.observed.preflight import users


@dataclass(frozen=True)
class Ownership:
    """Judges files for the `user` that the target's next launch would run as."""

    target: Target
    user: User
    home: Home

    def require_writable(self, directory: str, max_entries: int) -> None:
        """Refuse a tree in which the user is locked out of something, among its shallowest `max_entries`."""
        top = os.path.realpath(directory)
        blocked: dict[str, state.StateEntry] = {}  # The first in the tree itself, and behind each link out of it.
        for entry in itertools.islice(state.walk(top), max_entries):
            if entry.root not in blocked and self._is_blocked(entry, top):
                blocked[entry.root] = entry
        if blocked:
            first = next(iter(blocked.values()))
            mode = stat.S_IMODE(first.status.st_mode)
            raise Refusal(
                f"{self.user} could not write to {first.path} (owner {first.status.st_uid}:{first.status.st_gid}, "
                f"mode {mode:04o}); {self._advice(list(blocked.values()))}"
            )

    def was_written_by_another(self, path: str) -> bool:
        """Whether a launch that exists can write here as a user that the next one will not be."""
        status = os.stat(path)
        others = (user for user in self._earlier_users if user and user.uid != 0 and not self._is_same(user))
        return any(access.permits(path, status, user, os.W_OK) for user in others)

    def _is_blocked(self, entry: state.StateEntry, top: str) -> bool:
        """Whether the user lacks access that it needs to this entry."""
        status = entry.status
        wanted = os.R_OK | os.W_OK
        if stat.S_ISDIR(status.st_mode):
            wanted |= os.X_OK
        if entry.path == top:
            return not access.permits(top, status, self.user, wanted)
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return False
        # The new user needs no more than the owner has: git, for one, keeps its files read-only.
        owners_rights = status.st_mode >> 6
        if access.permits(entry.path, status, self.user, wanted & owners_rights):
            return False
        return not self._can_do_without(entry, top)

    def _can_do_without(self, entry: state.StateEntry, top: str) -> bool:
        """Whether the app does without it: the system's own, or something that it lives with already."""
        owner, behind_link = entry.status.st_uid, entry.root != top
        if entry.closed or "lost+found" in entry.path.removeprefix(entry.root).split("/"):
            return True
        if owner == 0 and behind_link:
            return True
        lives_with_it = bool(self._earlier_users) and not self._changes_user
        return lives_with_it and (owner == 0 or behind_link or owner in abilities.DYNAMIC_UIDS)

    @cached_property
    def _earlier_users(self) -> list[User | None]:
        """The users of the launches that exist. None stands for a user or group that has been deleted."""
        earlier: list[User | None] = []
        for launch in receipts.of_target(self.home, self.target.name):
            try:
                earlier.append(users.of_launch(self.home, self.target, launch.workload) or access.myself())
            except Refusal:
                earlier.append(None)
        return earlier

    @cached_property
    def _changes_user(self) -> bool:
        """Whether any launch that exists has another user than the next will."""
        return not all(user and self._is_same(user) for user in self._earlier_users)

    def _is_same(self, other: User) -> bool:
        return (other.uid, other.gid) == (self.user.uid, self.user.gid)

    def _advice(self, blocked: list[state.StateEntry]) -> str:
        """Return what to run so that the user can write to the trees of these entries."""
        name, user, paths = self.target.name, self.user, shlex.join(entry.root for entry in blocked)
        if user.uid == access.STRANGER.uid:
            return f"it gets its uid at its first deploy, so `reconcile up {name}` will name the `chown` to run"
        if user.uid == abilities.ANY_DYNAMIC_UID:
            fix = f"chgrp -R {user.gid} {paths} && chmod -R g=u {paths}"
        else:
            fix = f"chown -R {user.uid}:{user.gid} {paths}"
        first = blocked[0]
        if stat.S_ISDIR(first.status.st_mode) and first.status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            fix = f"chmod u+rwx {shlex.quote(first.path)} && {fix}"
        # The launch that is running would lose its files.
        stop = f"`reconcile down {name}`, then " if self._changes_user else ""
        return f"run {stop}`{fix}` as root, then `reconcile up {name}`"
