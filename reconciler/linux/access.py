"""Looks users up, and judges from file modes what they can reach, so that a failure can name the directory."""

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
    """Whom a program runs as."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    directory: str | None = None
    """Its home directory. A uid that was given out for one app has none here."""

    def __str__(self) -> str:
        return f"the user {self.name}" if self.directory else f"its own user ({self.name})"


STRANGER = User("any app", 2**32 - 3, 2**32 - 3)
"""Stands for a uid that is yet to be given out, and so owns nothing."""


def account(name: str) -> pwd.struct_passwd:
    """Return the passwd entry for a user's name or number."""
    try:
        return pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        raise Refusal(f"there is no user {name}; create it, or name another") from None


def group_id(group: str) -> int:
    """Return the gid for a group's name or number."""
    try:
        entry = grp.getgrgid(int(group)) if group.isdigit() else grp.getgrnam(group)
    except KeyError:
        raise Refusal(f"there is no group {group}; create it, or change `state_group`") from None
    return entry.gr_gid


def lookup(name: str) -> User:
    """Return the user of this name or number, with its groups. Refuse one that this process cannot become."""
    entry = account(name)
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"only root can run an app as {name}; run as root, or drop `workload.user` and --run-as")
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def myself() -> User:
    """Return the user that this process runs as."""
    uid = os.geteuid()
    return User(str(uid), uid, os.getegid(), tuple(os.getgroups()), os.path.expanduser("~"))


def permits(path: str, status: os.stat_result, user: User, wanted: int) -> bool:
    """Whether the modes of this one file give the user `wanted`, a sum of `os.R_OK`, `os.W_OK` and `os.X_OK`."""
    if user.uid == 0:
        return True
    owner_may = (status.st_mode >> 6) & wanted == wanted
    group_may = (status.st_mode >> 3) & wanted == wanted
    others_may = status.st_mode & wanted == wanted
    if status.st_uid == user.uid:
        return owner_may
    if status.st_gid == user.gid or status.st_gid in user.groups:
        return group_may
    # An ACL may grant as much as the group's bits show, and then only the attempt can tell.
    return others_may or (group_may and _has_acl(path))


def barrier(path: str, user: User | None) -> str | None:
    """Return the first directory or file on the way to `path` that the user may not enter or run, if there is one.

    The way ends where something is missing, as whoever creates the rest leaves it open.
    """
    if user is None or user.uid == 0:
        return None
    for passed, status in way_to(path):
        if not permits(passed, status, user, os.X_OK):
            return passed
    return None


def way_to(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all that the kernel passes through to reach `path`, following symlinks as it does."""
    absolute = path if path.startswith("/") else os.path.join(os.getcwd(), path)
    reached, names_ahead, links_followed = "/", absolute.split("/"), 0
    while names_ahead and links_followed <= MAX_LINKS:
        name = names_ahead.pop(0)
        if name in ("", "."):
            continue
        step = os.path.dirname(reached) if name == ".." else f"{reached.rstrip('/')}/{name}"
        try:
            status = os.lstat(step)
        except (FileNotFoundError, NotADirectoryError):
            return
        if stat.S_ISLNK(status.st_mode):
            destination = os.readlink(step)
            if destination.startswith("/"):
                reached = "/"
            names_ahead = destination.split("/") + names_ahead
            links_followed += 1
        else:
            reached = step
            yield step, status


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
