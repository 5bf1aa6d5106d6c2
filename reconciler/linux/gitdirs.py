"""Where a repository on this host keeps its data, and whose it is.

Git itself cannot be asked, as the answer decides whom it may run as.
"""

import os
import pwd
from pathlib import Path

from reconciler.linux import access, files
from reconciler.linux.access import User


def find(repository: str) -> str | None:
    """Return a repository's git directory, looked for in the places and the order in which `git clone` does."""
    for place in (f"{repository}/.git", repository, f"{repository}.git/.git", f"{repository}.git"):
        directory = _pointed_to(place, "gitdir: ") or place
        if os.path.isfile(f"{directory}/HEAD"):
            return os.path.realpath(directory)
    return None


def find_within(directory: str) -> str | None:
    """Return the same as `find`, but never a `NAME.git` that lies beside the directory."""
    return find(f"{directory}/")


def working_tree(path: str) -> str | None:
    """Return the top of the working tree that holds the path, if one does."""
    real = Path(os.path.realpath(path))
    for directory in (real, *real.parents):
        if os.path.exists(directory / ".git"):
            return str(directory)
    return None


def owner(directory: str) -> User | None:
    """Return whom git must run as in this git directory. None is this process's user, which only root can leave."""
    if os.geteuid() != 0:
        return None
    # A linked working tree has its configuration in another directory.
    common = _pointed_to(f"{directory}/commondir", "") or directory
    for path in (directory, common, f"{common}/config"):
        if os.path.exists(path) and (status := os.stat(path)).st_uid != 0:
            return _owner_of(status)
    return None


def way_into(directory: str, user: User | None) -> tuple[str, str]:
    """Return where root starts a program for this user, and the path that the user then takes to the directory.

    Root leads the way only past a directory of its own, such as /root. Any other could be swapped for
    a symlink in the meantime, and the user's program would start in a place that is closed to it.
    """
    closed = access.barrier(directory, user) if os.path.isdir(directory) else None
    if closed and all(step.lstat().st_uid == 0 for step in (Path(closed), *Path(closed).parents)):
        return directory, "."
    return "/", directory


def _owner_of(status: os.stat_result) -> User:
    try:
        return access.lookup(pwd.getpwuid(status.st_uid).pw_name)
    except KeyError:
        # `chown UID` leaves the group root's, which the owner is not to get.
        return User(str(status.st_uid), status.st_uid, status.st_gid or status.st_uid)


def _pointed_to(file: str, prefix: str) -> str | None:
    """Return the directory that one of git's one-line files names."""
    try:
        line = os.fsdecode(files.read(file)).rstrip("\r\n")
    except OSError:
        return None
    if not line.startswith(prefix):
        return None
    return os.path.join(os.path.dirname(file), line.removeprefix(prefix))
