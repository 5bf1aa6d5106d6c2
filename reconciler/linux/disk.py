"""Writing files so that no reader sees half of one, with modes that no umask changes."""

import contextlib
import os
import shutil
import stat

from reconciler.linux.access import User


def create(path: str, data: bytes, mode: int, *, uid: int = -1, gid: int = -1, durable: bool = False) -> None:
    """A new file that nobody is reading yet."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        if (uid, gid) != (-1, -1):
            os.fchown(file.fileno(), uid, gid)
        os.fchmod(file.fileno(), mode)
        if durable:
            os.fsync(file.fileno())


def write(path: str, data: bytes, mode: int = 0o644, *, gid: int = -1, durable: bool = False) -> None:
    temporary = _sibling(path)
    remove(temporary)
    try:
        create(temporary, data, mode, gid=gid, durable=durable)
        _replace(temporary, path)
    except OSError:
        remove(temporary)
        raise
    if durable:
        sync(os.path.dirname(path))


def link(path: str, destination: str) -> None:
    temporary = _sibling(path)
    remove(temporary)
    os.symlink(destination, temporary)
    _replace(temporary, path)


def directory(path: str, mode: int = 0o755, *, uid: int = -1, gid: int = -1) -> None:
    """Create it if it is missing. One that exists keeps its mode and owner."""
    if os.path.isdir(path):
        return
    directory(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if (uid, gid) != (-1, -1):
        os.chown(path, uid, gid)
    os.chmod(path, mode)


def owned_directory(path: str, user: User | None) -> None:
    """One that only this user can enter. With none, that is the reconciler's own."""
    directory(path, 0o700, uid=user.uid if user else -1, gid=user.gid if user else -1)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """A file or a tree, read-only or not. Symlinks are never followed."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except FileNotFoundError:
        return
    if os.geteuid():
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for inner in (f"{parent}/{name}" for name in names):
                if not os.path.islink(inner):
                    os.chmod(inner, 0o700)
    shutil.rmtree(path)


def _replace(temporary: str, path: str) -> None:
    try:
        os.replace(temporary, path)
    except IsADirectoryError:
        remove(path)
        os.replace(temporary, path)


def _sibling(path: str) -> str:
    # Hidden, so that no `include *` of nginx's picks it up.
    parent, name = os.path.split(path)
    return f"{parent}/.{name}.new"
