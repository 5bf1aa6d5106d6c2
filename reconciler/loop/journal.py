"""How the loop writes: without blocking, and without stopping when the disk is full."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from reconciler.errors import Refusal
from reconciler.loop.store import Store
from reconciler.model.actions import Decision, Note, Reply
from reconciler.model.record import Record

T = TypeVar("T")
MOST_POSTPONED_NOTES = 100

Save = Callable[[Record, Sequence[Note], Sequence[Reply]], Awaitable[None]]


class Scribe:
    """The loop's turns at the store. A commit waits for the disk, so it is made in a thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()

    async def call(self, use: Callable[[Store], T]) -> T:
        async with self._turn:
            return await asyncio.get_running_loop().run_in_executor(self._thread, use, self._store)

    async def save(self, record: Record, at: float, notes: Sequence[Note], replies: Sequence[Reply]) -> None:
        if replies or not _is_passing(record, notes):
            await self.call(lambda store: store.save(record, at, notes, replies))
            return
        async with self._turn:  # This write waits for no disk, and takes less time than waking a thread.
            self._store.save(record, at, notes, replies, durable=False)
        await asyncio.sleep(0)

    def close(self) -> None:
        self._thread.shutdown()


class Journal:
    """One target's writes. What the store refuses holds in memory, so that backoffs and rollbacks still work."""

    def __init__(self, save: Save) -> None:
        self.error: str | None = None
        """Why the stored record is behind, while it is."""
        self._save = save
        self._notes: list[Note] = []
        self._replies: list[Reply] = []

    async def write(self, record: Record, notes: Sequence[Note] = (), replies: Sequence[Reply] = ()) -> None:
        """Together with all that was postponed."""
        try:
            await self._save(record, [*self._notes, *notes], [*self._replies, *replies])
        except Refusal as refusal:
            self.error = str(refusal)
        else:
            self.error, self._notes, self._replies = None, [], []

    def postpone(self, decision: Decision) -> None:
        self._notes = [*self._notes, *decision.notes][-MOST_POSTPONED_NOTES:]
        self._replies += decision.replies


def _is_passing(record: Record, notes: Sequence[Note]) -> bool:
    """A step inside a stateless transaction. It must survive a crash, but a power cut ends its launch anyway."""
    stateless = not any(target.stateful for target in record.targets())
    lasting = any(note.kind in ("prune", "request", "reload", "withdraw") or "incident" in note.kind for note in notes)
    return bool(record.deploy or record.restart) and stateless and not lasting
