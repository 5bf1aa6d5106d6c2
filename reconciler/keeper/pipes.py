"""Moves output from one pipe to its log."""

import os
from contextlib import suppress

from reconciler.keeper import segments
from reconciler.keeper.layout import Layout


class Pipe:
    """The reading end of one log's pipe. An unfinished line is written at once, so a kill loses nothing in memory."""

    def __init__(self, layout: Layout, entry: str, segment_bytes: int) -> None:
        self.entry = entry
        self.log = layout.log(entry)
        self._path = path = f"{layout.pipes}/{entry}"
        self._segment_bytes = segment_bytes
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        # The kernel reports the end of a pipe only if a writer has come since its reader did.
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
        self.has_ended = False
        """It is empty, and its last writer has gone."""
        self.has_rotated = False
        """Its log has begun a new segment. Whoever acts on that clears it."""
        self._lost_bytes = 0
        self._loss_cause = ""

    def move_block(self) -> int:
        """Move one block to the log, and return its size."""
        try:
            data = os.read(self.descriptor, segments.BLOCK_BYTES)
        except BlockingIOError:
            return 0
        try:
            self._append(data)
        except OSError as error:  # The app must go on, so what does not fit on the disk is dropped.
            self._lost_bytes += len(data)
            self._loss_cause = error.strerror or str(error)
        self.has_ended = not data
        return len(data)

    def remove(self) -> None:
        """Close the pipe, and delete it unless a new one has taken its name."""
        with suppress(OSError):
            if os.path.samestat(os.fstat(self.descriptor), os.lstat(self._path)):
                os.unlink(self._path)
        os.close(self.descriptor)

    def _append(self, data: bytes) -> None:
        """Write data to the log, beginning a new segment if this one is full. With no data, end the last line."""
        if not (data or os.path.exists(self.log)):
            return
        with open(self.log, "a+b", opener=_open_log) as file:
            size = file.tell()
            is_mid_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            text = _with_stamps(self._preface(data, is_mid_line=is_mid_line) + data, is_mid_line=is_mid_line)
            cut = self._next_segment_start(text, size)
            file.write(text[:cut])
        self._lost_bytes = 0
        if cut is not None:
            os.rename(self.log, segments.reserve_next(self.log))
            self.has_rotated = True
            with open(self.log, "a+b", opener=_open_log) as file:
                # The start of a line that outgrew its segment is in the last one, and only its rest goes here.
                file.write(text[cut:])

    def _preface(self, data: bytes, *, is_mid_line: bool) -> bytes:
        """Return what goes before the data: the end of a line that was broken off, and a notice of lost output."""
        is_broken_off = is_mid_line and (self._lost_bytes or not data)
        preface = "\n" if is_broken_off else ""
        if self._lost_bytes:
            preface += f"reconcile: up to {self._lost_bytes} bytes of output were lost here: {self._loss_cause}\n"
        return preface.encode()

    def _next_segment_start(self, text: bytes, size: int) -> int | None:
        """Return where in `text` a new segment begins, if one does. That is after a line, unless it has no end."""
        if size + len(text) < self._segment_bytes or not text:
            return None
        if b"\n" in text:
            return text.rindex(b"\n") + 1
        return 0 if size >= 2 * self._segment_bytes else None


def _with_stamps(data: bytes, *, is_mid_line: bool) -> bytes:
    """Put the time before each line that begins in the data. A final newline begins none yet."""
    if not data:
        return b""
    stamp = segments.stamp()
    first = b"" if is_mid_line else stamp
    return first + data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]


def _open_log(path: str, flags: int) -> int:
    """Open a log privately. One that somebody has deleted is begun again, with its directory."""
    try:
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(path), 0o700)
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)
