"""Under root, a uid of its own for each target, each target's builds, and the gateways.

The ids are in no passwd file. They lie above the range that systemd gives out and below the one
that is delegated to user namespaces, and are kept for ever, because files carry them.
"""

import grp
import os
import pwd
import zlib
from collections.abc import Callable
from dataclasses import replace

from reconciler.actuate import disk
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.target import Target
from reconciler.observed import access
from reconciler.observed.access import User

IDS = range(70_000, 100_000)


class Users:
    """Every method gives None when the reconciler is not root, and so has only its own user."""

    def __init__(self, home: Home, run_as: str | None) -> None:
        self._home = home
        self._run_as = run_as
        names = os.listdir(home.users) if os.path.isdir(home.users) else []
        self._ids = {name: int(os.readlink(f"{home.users}/{name}")) for name in names if name[0] != "."}

    def app(self, target: Target) -> User | None:
        own = self.own(f"app-{target.name}")
        named = access.lookup(target.workload.user) if target.workload.user else None
        # The target's own group is what opens its directory, whoever runs it.
        user = replace(named, groups=(*named.groups, own.gid)) if own and named else own
        disk.directory(self._home.target(target.name), 0o750, gid=own.gid if own else -1)
        self.require_reach(self._home.target(target.name), user)
        return user

    def helper(self, role: str, *paths: str) -> User | None:
        """A user apart from every app. If only --run-as can reach what it needs, then that one."""
        user = self.own(role)
        if user and self._run_as and any(access.barrier(path, user) for path in paths):
            user = access.lookup(self._run_as)
        for path in paths:
            self.require_reach(path, user)
        return user

    def own(self, role: str) -> User | None:
        if os.geteuid():
            return None
        if role not in self._ids:
            # Starting from a hash keeps two homes on one host from handing out the same ids.
            start, taken = zlib.crc32(os.fsencode(f"{self._home.path} {role}")), set(self._ids.values())
            candidates = (IDS[(start + step) % len(IDS)] for step in range(len(IDS)))
            free = next(each for each in candidates if each not in taken and not _known(each))
            disk.directory(self._home.users, 0o700)
            disk.link(f"{self._home.users}/{role}", str(free))
            self._ids[role] = free
        return User(role, self._ids[role], self._ids[role])

    @staticmethod
    def require_reach(path: str, user: User | None) -> None:
        if closed := access.barrier(path, user):
            raise Refusal(
                f"{user} cannot reach {os.path.realpath(path)}, because {closed} is closed to it; "
                "`chmod o+x` that, use another place, or name another user with `workload.user` or --run-as"
            )


def _known(number: int) -> bool:
    lookups: tuple[Callable[[int], object], ...] = (pwd.getpwuid, grp.getgrgid)
    for lookup in lookups:
        try:
            lookup(number)
        except KeyError:
            continue
        return True
    return False
