"""Tells whether anything has written to the directories that an app may write to, and walks them."""

import collections
import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.errors import Refusal
from reconciler.linux.paths import is_within

CLOCK_TICK_SECONDS = 0.02
KERNEL_PATHS = ("/proc", "/sys", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")
"""They hold no state, and a link into them means something else to each process."""
LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class StateEntry(NamedTuple):
    """One thing that lies in the state, or behind one of its symlinks."""

    path: str
    """With no symlink on the way to it."""
    status: os.stat_result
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
                digest.update(os.fsencode(f"{entry.path}\0{_write_marks(entry)}\0"))
    # File times move in ticks. A later write must not fall in the same tick as the last one.
    time.sleep(CLOCK_TICK_SECONDS)
    return digest.hexdigest()


def walk(top: str) -> Iterator[StateEntry]:
    """Yield `top` and all that lies in it or behind its symlinks, the shallowest first and each directory once."""
    top = os.path.realpath(top)
    pending = collections.deque([(top, top)])
    entered: set[tuple[int, int]] = set()
    while pending:
        path, root = pending.popleft()
        status = _status_of(path)
        if status is None:
            continue
        if stat.S_ISLNK(status.st_mode):
            yield StateEntry(path, status, root)
            if destination := destination_of(path):
                new_root = root if is_within(destination, root) else destination
                pending.append((destination, new_root))
        elif not stat.S_ISDIR(status.st_mode):
            yield StateEntry(path, status, root)
        elif (status.st_dev, status.st_ino) not in entered and not _is_the_kernels(path):
            entered.add((status.st_dev, status.st_ino))
            names = _list(path, status)
            yield StateEntry(path, status, root, closed=names is None)
            pending.extend((os.path.join(path, name), root) for name in names or ())


def _write_marks(entry: StateEntry) -> str:
    """Return those of an entry's numbers that a write changes.

    The kernel sets a file's ctime, and no process can set it back.
    """
    status = entry.status
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) or entry.closed:
        return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    if stat.S_ISDIR(status.st_mode):
        # The mtime shows a file that came and went. The ctime would also count a `chmod` that changes nothing.
        return f"{status.st_ino} {status.st_mode} {status.st_uid} {status.st_gid} {status.st_mtime_ns}"
    return str(status.st_mode)  # A socket, a pipe or a device keeps no data here.


def _is_empty(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return False  # The walk knows what to make of it.


def _is_the_kernels(path: str) -> bool:
    return any(is_within(path, directory) for directory in KERNEL_PATHS)


def destination_of(link: str) -> str | None:
    """Return the real path to which a symlink leads, or None if no state can lie there."""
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


def _status_of(path: str) -> os.stat_result | None:
    """Return a path's status, or None if it is missing or is out of the app's reach too.

    Without root, the app runs as this user.
    """
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in LEADS_NOWHERE or (isinstance(error, PermissionError) and os.geteuid() != 0):
            return None
        raise _unverifiable(path, error) from None


def _list(directory: str, status: os.stat_result) -> list[str] | None:
    """Return the sorted names in a directory, or None if neither this process nor the app can enter it."""
    try:
        return sorted(os.listdir(directory))
    except OSError as error:
        if error.errno in LEADS_NOWHERE:
            return []
        if isinstance(error, PermissionError) and _is_closed_to_apps(directory, status):
            return None
        raise _unverifiable(directory, error) from None


def _is_closed_to_apps(directory: str, status: os.stat_result) -> bool:
    if os.geteuid() != 0:
        return not os.access(directory, os.X_OK)
    # Root is refused where a network file system takes it for a stranger.
    return status.st_uid == 0 and not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH)


def _unverifiable(path: str, error: OSError) -> Refusal:
    return Refusal(
        f"{path} cannot be read ({error.strerror}), so a write there would go unnoticed; "
        "make it readable to the user that runs reconcile, or move it out of the state"
    )
