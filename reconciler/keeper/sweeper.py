"""Keeps all logs within their limit: rotates those that their writers hold open, and trims where logs have grown."""

import os
import time
from contextlib import suppress

from reconciler.keeper import direct, segments
from reconciler.keeper.layout import Layout, entries
from reconciler.keeper.lock import KeeperLock
from reconciler.keeper.retention import Retention

SWEEP_SECONDS = 2.0


class Sweeper:
    """Remembers which directories need trimming, and when the direct logs were last looked at."""

    def __init__(self, layout: Layout, lock: KeeperLock, limit: int) -> None:
        self.segment_bytes = limit // segments.SEGMENTS
        self._layout = layout
        self._lock = lock
        self._limit = limit
        self._retention = Retention(limit)
        self._untrimmed = set(direct.gateways(layout))
        self._swept_at = time.monotonic()
        self._free_bytes_then = _free_bytes()

    def trim_later(self, log: str) -> None:
        """Have the next `trim` look at this log's directory."""
        self._untrimmed.add(os.path.dirname(log))

    def is_due(self) -> bool:
        """Whether it is time for a sweep.

        A flood from nginx could fill a disk between two of them, so a fall in free space makes one due too.
        """
        is_flooded = self._free_bytes_then - _free_bytes() > self.segment_bytes
        return is_flooded or time.monotonic() - self._swept_at > SWEEP_SECONDS

    def sweep(self) -> None:
        """Rotate each direct log that has filled a segment, and trim."""
        for gateway in direct.gateways(self._layout):
            with suppress(OSError):
                if direct.rotate_gateway(gateway, self.segment_bytes):
                    self._untrimmed.add(gateway)
        for entry in entries(self._layout.direct):
            log = self._layout.log(entry)
            if direct.size(log) >= self.segment_bytes:
                with suppress(OSError), self._lock.changing(entry):
                    direct.rotate_in_place(log, self._limit)
                self.trim_later(log)
        self.trim()
        self._swept_at = time.monotonic()
        self._free_bytes_then = _free_bytes()

    def trim(self) -> None:
        """Delete what is over the limit, in each directory that may have grown."""
        if not self._untrimmed:
            return
        layout = self._layout
        in_use = {layout.log(entry) for entry in (*entries(layout.pipes), *direct.being_written(layout))}
        while self._untrimmed:
            directory = self._untrimmed.pop()
            in_use.update(f"{directory}/{name}" for name in direct.GATEWAY_LOGS)
            with suppress(OSError):
                self._retention.trim(directory, in_use)


def _free_bytes() -> int:
    usage = os.statvfs(".")
    return usage.f_bfree * usage.f_frsize
