"""Turns one log's bytes into the lines that `reconcile logs` shows."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from reconciler.keeper import segments
from reconciler.linux import files, logfiles
from reconciler.model.target import ANY_HOST
from reconciler.observed import output

REQUEST_TIME = re.compile(r' \[(\d\d/\w{3}/\d{4}(?::\d\d){3} [+-]\d{4})\] "')


@dataclass(frozen=True, slots=True)
class Line:
    time: float | None
    """None if the line did not come through the keeper."""
    source: str
    """`build`, `launch N` or `access`."""
    text: str
    order: float
    """Its time or, if it has none, when its log was last written."""


class Source:
    """The output of one launch or build."""

    disorder_seconds = 0.0
    """How much older than a line the ones after it can be."""

    def __init__(self, name: str, log: str, secrets: set[str]) -> None:
        """`secrets` are masked besides those that are stored with the log."""
        self.name, self.log, self._secrets = name, log, secrets
        self._secrets_stamp: files.Stamp | None = None
        self._follower: logfiles.Reader | None = None

    def last_written(self) -> float:
        with contextlib.suppress(FileNotFoundError):
            return os.stat(self.log).st_mtime
        return math.inf  # It is being rotated.

    def follow(self, *, from_start: bool = False) -> None:
        """From now on, `backwards` ends and `added` begins at this point."""
        self._follower = logfiles.Reader(self.log)
        if from_start:
            self._follower.rewind()
        else:
            self._follower.leave_unfinished_line()

    def close(self) -> None:
        if self._follower:
            self._follower.close()

    def backwards(self) -> Iterator[Line]:
        """The newest line first."""
        with contextlib.ExitStack() as stack:
            if self._follower:
                blocks = self._follower.backwards()
            else:
                reader, unwritten = logfiles.with_unwritten(
                    self.log, lambda: stack.enter_context(contextlib.closing(logfiles.Reader(self.log)))
                )
                blocks = reader.backwards(unwritten)
            for block in blocks:
                yield from reversed(self._lines(block))

    def added(self) -> Iterator[Line]:
        for block in self._follower.added() if self._follower else ():
            yield from self._lines(block)

    def _lines(self, block: bytes) -> list[Line]:
        timed = self._parse(block.decode(errors="replace")) if block else []
        if not timed:
            return []
        texts = self._mask().clean("\n".join(text for _, text in timed)).split("\n")
        written = self.last_written()
        return [Line(when, self.name, text, when or written) for (when, _), text in zip(timed, texts, strict=True)]

    def _parse(self, block: str) -> list[tuple[float | None, str]]:
        """A line with no time, such as the heading of a build's step, gets that of the line next to it."""
        nearest = logfiles.STAMP.search(block)
        timed: list[tuple[float | None, str]] = []
        for line in block.removesuffix("\n").split("\n"):
            if stamp := logfiles.STAMP.match(line):
                nearest, line = stamp, line[stamp.end() :]
            when = _output_time(nearest[1]) if nearest else None
            timed += [(when, text) for text in line.splitlines() or [""]]
        return timed

    def _mask(self) -> output.Mask:
        """Secrets are stored before the output that may hold them, so they are looked up after it has been read."""
        stamp = files.stamp(segments.secrets_file(self.log))
        if stamp != self._secrets_stamp:
            self._secrets = self._secrets | (output.stored_secrets(self.log) or set())
            self._secrets_stamp = stamp
        return output.Mask(self._secrets)


class Requests(Source):
    """One target's part of a gateway's access log. Each line there ends with the name that the request matched."""

    disorder_seconds = 5.0  # Each worker of nginx gathers lines for up to 2 s, and their times are whole seconds.

    def __init__(
        self, log: str, secrets: Callable[[], set[str]], claimed: Mapping[str, float], *, is_alone: bool
    ) -> None:
        """`claimed` says since when the target has had each of its names."""
        super().__init__("access", log, set())
        self._current_secrets = secrets
        self._since = {name: math.floor(since) for name, since in claimed.items()}
        # An earlier version logged no name. Those lines can be told to be the target's only if it has no neighbour.
        self._unnamed_since = min(self._since.values()) if is_alone else None

    def _mask(self) -> output.Mask:
        return output.Mask(self._current_secrets())

    def _parse(self, block: str) -> list[tuple[float | None, str]]:
        timed: list[tuple[float | None, str]] = []
        for line in block.splitlines():
            since = self._unnamed_since if line.endswith('"') else self._since.get(line.rpartition(" ")[2])
            if since is not None and (stamp := REQUEST_TIME.search(line)):
                when = _request_time(stamp[1])
                if when is not None and when >= since:
                    timed.append((when, line.removesuffix(f" {ANY_HOST}")))
        return timed


@functools.lru_cache(maxsize=64)
def _output_time(stamp: str) -> float | None:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(stamp).timestamp()
    return None


@functools.lru_cache(maxsize=64)
def _request_time(stamp: str) -> float | None:
    with contextlib.suppress(ValueError):
        return datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").timestamp()
    return None
