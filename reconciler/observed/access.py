"""What another user can reach, judged from file modes, so that a failure can name the directory."""

import contextlib
import os
import pwd
import stat
from dataclasses import dataclass

from reconciler.errors import Refusal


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


def lookup(name: str) -> User:
    entry = account(name)
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"only root can run an app as {name}; run as root, or drop `workload.user` and --run-as")
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def barrier(path: str, user: User | None) -> str | None:
    """The first directory or file on the way to `path` that the user may not enter or run."""
    if user is None or user.uid == 0:
        return None
    for way in dict.fromkeys((os.path.realpath(path), os.path.abspath(path))):
        parts = way.split("/")
        for step in ("/".join(parts[:length]) for length in range(2, len(parts) + 1)):
            if not _may_enter(step, user):
                return step
    return None


def _may_enter(path: str, user: User) -> bool:
    found = os.stat(path)
    if found.st_uid == user.uid:
        return bool(found.st_mode & stat.S_IXUSR)
    if found.st_gid == user.gid or found.st_gid in user.groups:
        return bool(found.st_mode & stat.S_IXGRP)
    # An ACL may grant what the mode does not, and then only the attempt can tell.
    return bool(found.st_mode & stat.S_IXOTH) or "system.posix_acl_access" in os.listxattr(path)


def find_program(program: str, directory: str, search: str, user: User | None) -> str:
    """What the user would run for this name, in this working directory."""
    places = [""] if "/" in program else search.split(os.pathsep)
    found = [path for place in places if os.path.isfile(path := os.path.join(directory, place, program))]
    if not found and " " in program:
        raise Refusal(f"the command `{program}` was not found; make each of its words an item of the list")
    if not found:
        where = "in the release" if "/" in program and not program.startswith("/") else "on this host"
        raise Refusal(f"the command {program} was not found {where}; install it, or correct the command or PATH")
    runnable = [path for path in found if os.access(path, os.X_OK)]
    if not runnable:
        raise Refusal(f"the command {program} is not executable; `chmod +x` it, or put its interpreter first")
    obstacles = []
    for path in runnable:
        obstacles.append(barrier(path, user) or barrier(_interpreter(path), user))
        if obstacles[-1] is None:
            return path
    raise Refusal(
        f"{user} cannot run {program}, because {obstacles[0]} is closed to it; "
        "install it where all users can read it, or name another user with `workload.user` or --run-as"
    )


def _interpreter(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()) and os.path.exists(words[0]):
            return os.fsdecode(words[0])
    return path
