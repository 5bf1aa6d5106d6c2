"""Tells when a run with `--once` has nothing more to wait for."""

from collections.abc import Iterable

from reconciler.loop.worker import Worker
from reconciler.model.record import Record, Wait

MAX_STARTUP_BACKOFF = 30.0


class Settling:
    """A backoff that begins during the run is not waited for, but a short one that was found at its start is.

    Otherwise a `--once` that cron runs every few seconds could never get past it.
    """

    def __init__(self) -> None:
        self._first_waits: dict[str, Wait | None] = {}

    def follow(self, record: Record, now: float) -> None:
        """Remember the wait of a target's first pass, if that ends soon."""
        if record.name not in self._first_waits:
            wait = record.accounting.waiting
            ends_soon = wait is not None and wait.until is not None and wait.until < now + MAX_STARTUP_BACKOFF
            self._first_waits[record.name] = wait if ends_soon else None

    def is_settled(self, workers: Iterable[Worker]) -> bool:
        """Whether no worker is busy, or still in the wait that it was found in."""
        return not any(worker.busy or self._is_in_first_wait(worker.record) for worker in workers)

    def _is_in_first_wait(self, record: Record) -> bool:
        first = self._first_waits.get(record.name)
        return first is not None and record.accounting.waiting == first
