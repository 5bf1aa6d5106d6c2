"""Tells when a run with `--once` has nothing more to wait for."""

from collections.abc import Iterable

from reconciler.loop.worker import Worker
from reconciler.model.actions import Decision
from reconciler.model.record import Record, Wait

MAX_STARTUP_BACKOFF = 30.0


class Settling:
    """Decides whether the run may end, going by each target's work and by the wait that it was found in.

    A backoff that begins during the run is not waited for, but a short one that was found at its start is.
    """

    def __init__(self) -> None:
        self._first_waits: dict[str, Wait | None] = {}

    def follow(self, decision: Decision, now: float) -> None:
        """Remember the wait that a target was found in, if that ends soon.

        Its first pass may not show it yet: a gateway's backoff is known only from that gateway's answer.
        """
        record, wait = decision.record, decision.record.accounting.waiting
        if record.name not in self._first_waits and (wait or not decision.busy):
            ends_soon = wait is not None and wait.until is not None and wait.until < now + MAX_STARTUP_BACKOFF
            self._first_waits[record.name] = wait if ends_soon else None

    def is_settled(self, workers: Iterable[Worker]) -> bool:
        """Whether no worker is busy, or still in the wait that it was found in."""
        return not any(worker.busy or self._is_in_first_wait(worker.record) for worker in workers)

    def _is_in_first_wait(self, record: Record) -> bool:
        first = self._first_waits.get(record.name)
        return first is not None and record.accounting.waiting == first
