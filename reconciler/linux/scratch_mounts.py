"""A private view of the file systems, in which a program can be tried without leaving a trace. It needs root.

A mount namespace belongs to a thread, and to the programs that the thread starts. In this one
everything is read-only, but for chosen paths whose files live in memory and go with the thread.
"""

import contextlib
import ctypes
import errno
import os
import struct
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

CLONE_NEWNS = 0x20000
MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 0x1000, 0x4000, 0x40000, 2
MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1

_libc = ctypes.CDLL(None, use_errno=True)


def run(work: Callable[["ScratchView"], T]) -> T:
    """Run `work` in a new thread that has a view of its own, and return its result."""
    result: futures.Future[T] = futures.Future()

    def in_thread() -> None:
        try:
            result.set_result(work(ScratchView()))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=in_thread, daemon=True).start()
    return result.result()


class ScratchView:
    """One thread's view of the file systems. Creating it changes the calling thread for good, so only `run` does."""

    def __init__(self) -> None:
        self._covered: set[str] = set()
        self.cleared: set[str] = set()
        """The paths that `clear` was called for."""
        _check(_libc.unshare(CLONE_NEWNS), "a private mount namespace")
        _mount("none", "/", None, MS_REC | MS_PRIVATE)
        _make_all_read_only()

    def clear(self, path: str) -> None:
        """Make `path` missing in this view, in a directory where it can be created."""
        directory = os.path.realpath(os.path.dirname(path))
        if directory == "/":
            raise OSError(errno.EINVAL, "a file in the root directory cannot be tried", path)
        if directory not in self._covered:
            self._cover(directory)
            self._covered.add(directory)
        self.cleared.add(path)
        _unmount_and_remove(f"{directory}/{os.path.basename(path)}")

    def _cover(self, directory: str) -> None:
        """Cover the directory with one in memory, into which each of its entries is mounted.

        An overlay would hide the mounts below it, and copy a whole log into memory as soon as it is opened.
        """
        original = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _mount("tmpfs", directory, "tmpfs", 0)
            for entry in list(os.scandir(original)):
                source, copy = f"/proc/thread-self/fd/{original}/{entry.name}", f"{directory}/{entry.name}"
                with contextlib.suppress(FileNotFoundError):  # It has gone meanwhile.
                    if entry.is_symlink():
                        os.symlink(os.readlink(source), copy)
                        continue
                    if entry.is_dir():
                        os.mkdir(copy)
                    else:
                        os.close(os.open(copy, os.O_CREAT | os.O_EXCL))
                    _mount(source, copy, None, MS_BIND | MS_REC)
        finally:
            os.close(original)


def _make_all_read_only() -> None:
    attributes = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    arguments = ctypes.c_long(AT_FDCWD), b"/", ctypes.c_long(AT_RECURSIVE), attributes
    result = _libc.syscall(ctypes.c_long(MOUNT_SETATTR), *arguments, ctypes.c_size_t(len(attributes)))
    # Before Linux 5.12, what has not been cleared stays writable.
    if ctypes.get_errno() != errno.ENOSYS:
        _check(result, "a read-only view of /")


def _unmount_and_remove(path: str) -> None:
    """Remove an entry of a covered directory, with all the mounts on it."""
    is_link = os.path.islink(path)
    if not is_link:
        while _libc.umount2(os.fsencode(path), MNT_DETACH) == 0:
            pass
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path) and not is_link:
            os.rmdir(path)
        else:
            os.unlink(path)


def _mount(source: str, place: str, kind: str | None, flags: int) -> None:
    name = kind.encode() if kind else None
    _check(_libc.mount(os.fsencode(source), os.fsencode(place), name, ctypes.c_ulong(flags), None), place)


def _check(result: int, subject: str) -> None:
    """Raise the error of a C function that has returned anything but 0."""
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)
