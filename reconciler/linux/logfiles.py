"""Reads a log that the keeper may be appending to, rotating and trimming at that moment. Nothing here is masked."""

import contextlib
import ctypes
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from reconciler.keeper import layout, segments

T = TypeVar("T")
STAMP = re.compile(r"^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z)\t", re.MULTILINE)
PATIENCE_SECONDS = 0.5
BLOCK_BYTES = 256 * 1024
SPLICE_F_NONBLOCK = 2

_libc = ctypes.CDLL(None)


def end_of(log: str, size: int, *, has_ended: bool) -> str:
    """The last `size` bytes, without their times. Only for a writer that has ended is it worth a wait to have all."""

    def read() -> bytes:
        with contextlib.closing(Reader(log)) as reader:
            return reader.last_bytes(size)

    written, unwritten = with_unwritten(log, read) if has_ended else (read(), b"")
    return STAMP.sub("", written.decode(errors="replace")) + unwritten[-size:].decode(errors="replace")


def with_unwritten(log: str, read: Callable[[], T]) -> tuple[T, bytes]:
    """Return what `read` finds in the log's files, and the output that was waiting in its pipe at that moment."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        waiting = _peek(layout.pipe_of(log))
        layout.await_idle(log, deadline - time.monotonic())
        written = read()
        # If the pipe is as it was, the keeper has moved nothing meanwhile.
        if not waiting or waiting == _peek(layout.pipe_of(log)):
            return written, waiting
        if time.monotonic() > deadline:
            return written, b""


@dataclass
class _File:
    descriptor: int
    offset: int = 0
    """How far it has been read."""


class Reader:
    """Reads one log. It holds the log's files open, so that renaming or deleting them changes nothing for it."""

    def __init__(self, log: str) -> None:
        self._log = log
        self._files: dict[int, _File] = {}
        """By inode, the oldest first."""
        self._unfinished = b""
        self._open_new()
        for file in self._files.values():
            file.offset = os.fstat(file.descriptor).st_size

    def close(self) -> None:
        for file in self._files.values():
            os.close(file.descriptor)
        self._files.clear()

    def last_bytes(self, size: int) -> bytes:
        """The end of what the log held when it was opened."""
        data = b""
        for block in self._blocks_backwards(size):
            data = block + data
            if len(data) >= size:
                break
        return data[-size:]

    def backwards(self, unwritten: bytes = b"") -> Iterator[bytes]:
        """What the log held when it was opened and then `unwritten`, in blocks of whole lines, the last one first."""
        later = [unwritten]
        for block in self._blocks_backwards(BLOCK_BYTES):
            start, newline, rest = block.partition(b"\n")
            if newline:
                yield b"".join([rest, *reversed(later)])
                later = []
            later.append(start + newline)
        yield b"".join(reversed(later))

    def rewind(self) -> None:
        """Have `added` begin with the first line."""
        for file in self._files.values():
            file.offset = 0

    def leave_unfinished_line(self) -> None:
        """Move a last line that has no end yet from `backwards` to `added`."""
        for file in reversed(self._files.values()):
            while file.offset:
                start = max(file.offset - BLOCK_BYTES, 0)
                file.offset = start + os.pread(file.descriptor, file.offset - start, start).rfind(b"\n") + 1
                if file.offset > start:
                    return

    def added(self) -> Iterator[bytes]:
        """Blocks of the lines that were finished since the last call. No secret is cut in two by an unfinished one."""
        layout.await_idle(self._log, PATIENCE_SECONDS)
        listed = self._open_new()
        for inode, file in list(self._files.items()):
            size = os.fstat(file.descriptor).st_size
            if size < file.offset:
                file.offset = 0
            while file.offset < size and (block := os.pread(file.descriptor, BLOCK_BYTES, file.offset)):
                file.offset += len(block)
                finished, newline, self._unfinished = (self._unfinished + block).rpartition(b"\n")
                yield finished + newline
            if inode not in listed:
                os.close(self._files.pop(inode).descriptor)

    def _blocks_backwards(self, size: int) -> Iterator[bytes]:
        for file in reversed(self._files.values()):
            for end in range(file.offset, 0, -size):
                start = max(end - size, 0)
                yield os.pread(file.descriptor, end - start, start)

    def _open_new(self) -> set[int]:
        """Open the files that are not open yet, and return the inodes of all."""
        opened = _open_all(self._log)
        newest = next(reversed(self._files), None)
        fresh = {inode: _File(descriptor) for inode, descriptor in opened.items() if inode not in self._files}
        for inode in opened.keys() - fresh.keys():
            os.close(opened[inode])
        if newest is not None and newest == next(reversed(opened), None):
            # The newest file is still the same, so new segments hold what was its beginning.
            current = self._files.pop(newest)
            for segment in fresh.values():
                segment.offset = min(current.offset, os.fstat(segment.descriptor).st_size)
                current.offset -= segment.offset
            fresh[newest] = current
        self._files |= fresh
        return set(opened)


def _open_all(log: str) -> dict[int, int]:
    """Open the log's files, and return their descriptors by inode, the oldest first.

    If the log is rotated meanwhile, it begins again.
    """
    paths = segments.files_of(log)
    while True:
        opened: dict[int, int] = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                if opened.setdefault(os.fstat(descriptor).st_ino, descriptor) != descriptor:
                    os.close(descriptor)
        listed, paths = paths, segments.files_of(log)
        if paths == listed:
            return opened
        for descriptor in opened.values():
            os.close(descriptor)


def _peek(pipe: str) -> bytes:
    """Copy what waits in a pipe, and leave it there."""
    with contextlib.ExitStack() as stack:
        try:
            source = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return b""
        reader, writer = os.pipe()
        for descriptor in (source, reader, writer):
            stack.callback(os.close, descriptor)
        capacity = fcntl.fcntl(source, fcntl.F_GETPIPE_SZ)
        with contextlib.suppress(OSError):
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, capacity)
        size = _libc.tee(source, writer, ctypes.c_size_t(capacity), SPLICE_F_NONBLOCK)
        return os.read(reader, size) if size > 0 else b""
