"""Whether anything has written to the directories that an app may write to."""

import collections
import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.errors import Refusal

CLOCK_TICK = 0.02
KERNEL_PATHS = ("/proc/", "/sys/", "/dev/fd/", "/dev/stdin/", "/dev/stdout/", "/dev/stderr/")
"""They hold no state, and a link into them means something else to each process."""
LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Entry(NamedTuple):
    path: str
    """With no symlink on the way to it."""
    found: os.stat_result
    root: str
    """The real path at which the walk came into its tree: the top, or where a link led."""
    closed: bool = False
    """It is a directory that the app cannot enter, so what it holds is left out."""


def fingerprint(*directories: str) -> str:
    """Return a digest that changes with any write in the directories, or behind the symlinks in them.

    An empty directory counts as a missing one, as starting the first launch creates it.
    Raises Refusal if there is a place where a write would go unnoticed.
    """
    digest = hashlib.sha256()
    for directory in directories:
        if not _is_empty(directory):
            for entry in walk(directory):
                digest.update(os.fsencode(f"{entry.path}\0{_marks(entry)}\0"))
    # File times move in ticks. A later write must not fall in the same tick as the last one.
    time.sleep(CLOCK_TICK)
    return digest.hexdigest()


def places_outside(home: str, top: str) -> dict[str, bool]:
    """The places outside the home at which `top` lies or to which it links, and whether each is the app's own.

    It is if it has the same owner or group as `top`. Of the others, only directories are told.
    """
    places, owner = {}, None
    for entry in walk(top):
        owner = owner or entry.found
        if entry.path != entry.root or f"{entry.path}/".startswith(f"{os.path.realpath(home)}/"):
            continue
        own = entry.found.st_uid == owner.st_uid != 0 or entry.found.st_gid == owner.st_gid
        if own or stat.S_ISDIR(entry.found.st_mode):
            places[entry.path] = own
    return places


def walk(top: str) -> Iterator[Entry]:
    """Yield `top` and all that lies in it or behind its symlinks, the shallowest first and each directory once."""
    top = os.path.realpath(top)
    pending = collections.deque([(top, top)])
    entered: set[tuple[int, int]] = set()
    while pending:
        path, root = pending.popleft()
        found = _look_at(path)
        if found is None:
            continue
        if stat.S_ISLNK(found.st_mode):
            yield Entry(path, found, root)
            if destination := destination_of(path):
                pending.append((destination, root if f"{destination}/".startswith(f"{root}/") else destination))
        elif not stat.S_ISDIR(found.st_mode):
            yield Entry(path, found, root)
        elif (found.st_dev, found.st_ino) not in entered and not _is_the_kernels(path):
            entered.add((found.st_dev, found.st_ino))
            names = _list(path, found)
            yield Entry(path, found, root, closed=names is None)
            pending.extend((os.path.join(path, name), root) for name in names or ())


def _marks(entry: Entry) -> str:
    """What a write changes. The kernel sets a file's ctime, and no process can set it back."""
    found = entry.found
    if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode) or entry.closed:
        return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
    if stat.S_ISDIR(found.st_mode):
        # The mtime shows a file that came and went. The ctime would also count a `chmod` that changes nothing.
        return f"{found.st_ino} {found.st_mode} {found.st_uid} {found.st_gid} {found.st_mtime_ns}"
    return str(found.st_mode)  # A socket, a pipe or a device keeps no data here.


def _is_empty(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return False  # The walk knows what to make of it.


def _is_the_kernels(path: str) -> bool:
    return f"{path}/".startswith(KERNEL_PATHS)


def destination_of(link: str) -> str | None:
    try:
        if _is_the_kernels(os.readlink(link)):
            return None
    except OSError as error:
        if error.errno in (*LEADS_NOWHERE, errno.EINVAL):  # A running app has just removed or replaced it.
            return None
        raise _unverifiable(link, error) from None
    destination = os.path.realpath(link)
    # In a circle of links, `realpath` gives up on one of them.
    return None if os.path.islink(destination) or _is_the_kernels(destination) else destination


def _look_at(path: str) -> os.stat_result | None:
    """None for what is missing, or is out of the app's reach too: without root, the app runs as this user."""
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in LEADS_NOWHERE or (isinstance(error, PermissionError) and os.geteuid()):
            return None
        raise _unverifiable(path, error) from None


def _list(directory: str, found: os.stat_result) -> list[str] | None:
    """None for a directory that the app cannot enter either."""
    try:
        return sorted(os.listdir(directory))
    except OSError as error:
        if error.errno in LEADS_NOWHERE:
            return []
        if isinstance(error, PermissionError) and _is_closed_to_apps(directory, found):
            return None
        raise _unverifiable(directory, error) from None


def _is_closed_to_apps(directory: str, found: os.stat_result) -> bool:
    if os.geteuid():
        return not os.access(directory, os.X_OK)
    # Root is refused where a network file system takes it for a stranger.
    return found.st_uid == 0 and not found.st_mode & (stat.S_IXGRP | stat.S_IXOTH)


def _unverifiable(path: str, error: OSError) -> Refusal:
    return Refusal(
        f"{path} cannot be read ({error.strerror}), so a write there would go unnoticed; "
        "make it readable to the user that runs reconcile, or move it out of the state"
    )
