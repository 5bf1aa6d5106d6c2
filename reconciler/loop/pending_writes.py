"""Keeps one target's notes and replies in memory while its record cannot be stored.

The target carries on from the record in memory meanwhile, so that backoffs and aborts still work on a full disk.
"""

from collections.abc import Awaitable, Callable, Sequence

from reconciler.errors import Refusal
from reconciler.loop.store_writer import MAX_POSTPONED_NOTES
from reconciler.model.actions import Decision
from reconciler.model.events import Note, Reply
from reconciler.model.record import Record

Save = Callable[[Record, Sequence[Note], Sequence[Reply]], Awaitable[None]]


class PendingWrites:
    def __init__(self, save: Save) -> None:
        self.error: str | None = None
        """Why the stored record is behind, while it is."""
        self._save = save
        self._notes: list[Note] = []
        self._replies: list[Reply] = []

    async def save(self, record: Record, notes: Sequence[Note] = (), replies: Sequence[Reply] = ()) -> None:
        """Save the record, with any notes and replies that were postponed. A failure is left in `error`."""
        try:
            await self._save(record, [*self._notes, *notes], [*self._replies, *replies])
        except Refusal as refusal:
            self.error = str(refusal)
        else:
            self.error, self._notes, self._replies = None, [], []

    def postpone(self, decision: Decision) -> None:
        """Keep a decision's notes and replies for the next save that works."""
        self._notes = [*self._notes, *decision.notes][-MAX_POSTPONED_NOTES:]
        self._replies += decision.replies
