"""Moves output from one pipe to its log."""

import os
from contextlib import suppress

from reconciler.keeper import segments


class Pipe:
    """An unfinished line is written at once, so nothing waits in memory for a kill to lose."""

    def __init__(self, path: str, log: str, segment_bytes: int) -> None:
        self.path, self.log, self._segment_bytes = path, log, segment_bytes
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        # The kernel reports the end of a pipe only if a writer has come since its reader did.
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
        self.has_rotated = False
        self._lost_bytes = 0
        self._loss_cause = ""

    def move(self) -> int | None:
        """Move one block, and return its size. None means that the pipe is empty and its last writer has gone."""
        try:
            data = os.read(self.descriptor, segments.BLOCK_BYTES)
        except BlockingIOError:
            return 0
        try:
            self._append(data)
        except OSError as error:  # The app must go on, so what does not fit on the disk is dropped.
            self._lost_bytes += len(data)
            self._loss_cause = error.strerror or str(error)
        return len(data) or None

    def remove(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.fstat(self.descriptor), os.lstat(self.path)):
                os.unlink(self.path)
        os.close(self.descriptor)

    def _append(self, data: bytes) -> None:
        """With no data, end the last line."""
        if not (data or os.path.exists(self.log)):
            return
        with open(self.log, "a+b", opener=_open_log) as file:
            size = file.tell()
            is_mid_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            if self._lost_bytes:
                notice = f"reconcile: up to {self._lost_bytes} bytes of output were lost here: {self._loss_cause}\n"
                data = notice.encode() + data
            if is_mid_line and (self._lost_bytes or not data):
                data = b"\n" + data
            text = _with_stamps(data, is_mid_line)
            cut = self._cut(text, size)
            file.write(text[:cut])
        self._lost_bytes = 0
        if cut is not None:
            os.rename(self.log, segments.reserve_next(self.log))
            self.has_rotated = True
            with open(self.log, "a+b", opener=_open_log) as file:
                # The start of a line that outgrew its segment is in the last one, and only its rest goes here.
                file.write(text[cut:])

    def _cut(self, text: bytes, size: int) -> int | None:
        """Where in `text` the next segment begins, if it does. That is after a line, unless there is no end to it."""
        if size + len(text) < self._segment_bytes or not text:
            return None
        if b"\n" in text:
            return text.rindex(b"\n") + 1
        return 0 if size >= 2 * self._segment_bytes else None


def _with_stamps(data: bytes, is_mid_line: bool) -> bytes:
    if not data:
        return b""
    stamp = segments.stamp()
    first = b"" if is_mid_line else stamp
    return first + data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]


def _open_log(path: str, flags: int) -> int:
    """A log that somebody has deleted is begun again, with its directory."""
    try:
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(path), 0o700)
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)
