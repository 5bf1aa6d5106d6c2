"""Puts a tree in its place whole or not at all, so that a later restore never takes half of one for live data.

A new path is written under a hidden name beside it, and renamed. A directory that exists may be a mount
point, so it is filled from a hidden directory inside it. That is called `PARTIAL` while it is written and
`WHOLE` while it is emptied, which tells the next restore whether to discard it or to finish the move.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

from reconciler.linux import disk

PARTIAL, WHOLE = ".reconcile-restoring", ".reconcile-restored"


def is_vacant(path: str) -> bool:
    """Whether nothing is there but an empty directory, or what a killed restore had begun to write."""
    if os.path.isdir(path):
        return not set(os.listdir(path)) - {"lost+found", PARTIAL}
    return not os.path.lexists(path)


def finish(directory: str) -> None:
    """Move into the directory whatever is still in its `WHOLE`."""
    whole = f"{directory}/{WHOLE}"
    if os.path.isdir(whole) and not os.path.islink(whole):
        for entry in os.listdir(whole):
            if not os.path.lexists(f"{directory}/{entry}"):
                _move(f"{whole}/{entry}", f"{directory}/{entry}")
        disk.remove(whole)


class Filler(contextlib.AbstractContextManager["Filler"]):
    """Makes files and trees, and takes them all away again if its block fails."""

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._undo.close()

    @contextlib.contextmanager
    def filling(self, path: str) -> Iterator[str]:
        """Yield where to write what is to be at `path`. It is put there when the block ends."""
        if os.path.isdir(path):
            partial, whole = f"{path}/{PARTIAL}", f"{path}/{WHOLE}"
            self._clear(partial)
            os.mkdir(partial, 0o700)
            yield partial
            os.chmod(partial, 0o700)
            added = set(os.listdir(partial)) - set(os.listdir(path))
            self._undo.callback(_remove_all, [whole, *(f"{path}/{entry}" for entry in added)])
            os.rename(partial, whole)
            finish(path)
        else:
            parent, name = os.path.split(path)
            partial = f"{parent}/.{name}{PARTIAL}"
            self._clear(partial)
            yield partial
            self._undo.callback(_take_back, path, partial)
            os.rename(partial, path)

    def make_directory(self, path: str) -> None:
        self._undo.callback(_remove_if_empty, path)
        os.mkdir(path, 0o700)

    def write(self, path: str, data: bytes) -> None:
        if not os.path.lexists(path):
            self._undo.callback(disk.remove, path)
        disk.write(path, data)

    def _clear(self, partial: str) -> None:
        """Remove what a killed restore has left there, and what this one leaves if it fails."""
        disk.remove(partial)
        self._undo.callback(disk.remove, partial)


def _move(source: str, destination: str) -> None:
    try:
        os.rename(source, destination)
    except PermissionError:  # Only root can give a read-only directory another parent.
        mode = stat.S_IMODE(os.lstat(source).st_mode)
        os.chmod(source, 0o700)
        os.rename(source, destination)
        os.chmod(destination, mode)


def _remove_all(paths: list[str]) -> None:
    for path in paths:
        disk.remove(path)


def _take_back(source: str, destination: str) -> None:
    """Undo a rename, if it has happened."""
    if not os.path.lexists(destination):
        with contextlib.suppress(FileNotFoundError):
            os.rename(source, destination)


def _remove_if_empty(directory: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(directory)
