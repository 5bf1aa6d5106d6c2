"""What another user can reach, judged from file modes, so that a failure can name the directory."""

import grp
import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal

MAX_LINKS = 40
ACL_ATTRIBUTE = "system.posix_acl_access"


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    directory: str | None = None

    def __str__(self) -> str:
        return f"the user {self.name}" if self.directory else f"its own user ({self.name})"


STRANGER = User("any app", 2**32 - 3, 2**32 - 3)
"""Stands for a uid of a target's own, which owns nothing outside the home."""


def account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        raise Refusal(f"there is no user {name}; create it, or name another") from None


def group_id(group: str) -> int:
    try:
        return (grp.getgrgid(int(group)) if group.isdigit() else grp.getgrnam(group)).gr_gid
    except KeyError:
        raise Refusal(f"there is no group {group}; create it, or change `state_group`") from None


def lookup(name: str) -> User:
    entry = account(name)
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"only root can run an app as {name}; run as root, or drop `workload.user` and --run-as")
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def myself() -> User:
    uid = os.geteuid()
    return User(str(uid), uid, os.getegid(), tuple(os.getgroups()), os.path.expanduser("~"))


def permits(path: str, found: os.stat_result, user: User, wanted: int) -> bool:
    """Whether the modes of this one file give the user `wanted`, a sum of `os.R_OK`, `os.W_OK` and `os.X_OK`."""
    if user.uid == 0:
        return True
    owners, groups, others = (found.st_mode >> shift & wanted == wanted for shift in (6, 3, 0))
    if found.st_uid == user.uid:
        return owners
    if found.st_gid == user.gid or found.st_gid in user.groups:
        return groups
    # An ACL may grant as much as the group's bits show, and then only the attempt can tell.
    return others or (groups and _has_acl(path))


def barrier(path: str, user: User | None) -> str | None:
    """The first directory or file on the way to `path` that the user may not enter or run.

    The way ends where something is missing, as whoever creates the rest leaves it open.
    """
    if user is None or user.uid == 0:
        return None
    return next((step for step, found in way_to(path) if not permits(step, found, user, os.X_OK)), None)


def way_to(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all that the kernel passes through to reach `path`, following symlinks as it does."""
    reached, ahead, links = "/", os.path.join(os.getcwd() if path[:1] != "/" else "/", path).split("/"), 0
    while ahead and links <= MAX_LINKS:
        name = ahead.pop(0)
        if name in ("", "."):
            continue
        step = os.path.dirname(reached) if name == ".." else f"{reached.rstrip('/')}/{name}"
        try:
            found = os.lstat(step)
        except (FileNotFoundError, NotADirectoryError):
            return
        if stat.S_ISLNK(found.st_mode):
            destination = os.readlink(step)
            reached = "/" if destination.startswith("/") else reached
            ahead, links = destination.split("/") + ahead, links + 1
        else:
            reached = step
            yield step, found


def require_reach(path: str, user: User | None) -> None:
    """Refuse a directory that the user cannot enter, or cannot get to."""
    if closed := barrier(path, user):
        raise Refusal(
            f"{user} cannot reach {os.path.realpath(path)}, because {closed} is closed to it; run "
            f"`chmod o+x {shlex.quote(closed)}`, use another place, "
            "or name another user with `workload.user` or --run-as"
        )


def _has_acl(path: str) -> bool:
    try:
        return ACL_ATTRIBUTE in os.listxattr(path)
    except OSError:
        return False
