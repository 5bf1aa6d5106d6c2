"""How the loop writes: without blocking, and without stopping when the store is locked or the disk is full."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model import events
from reconciler.model.events import Note, Reply
from reconciler.model.record import Record
from reconciler.store import record_files
from reconciler.store.connection import LOCK_SECONDS
from reconciler.store.database import Store
from reconciler.store.record_files import Saved

T = TypeVar("T")
MAX_POSTPONED_NOTES = 100
RETRY_SECONDS = 0.5


class StoreWriter:
    """Serialises the loop's writes. A commit waits for the disk, so it is made in a thread.

    While the store refuses, as when another program holds its lock, records go to their own files
    alone. That is enough for the loop to carry on, and the store is told when it can be.
    """

    def __init__(self, home: Home, store: Store) -> None:
        self.trouble: str | None = None
        self._home, self._store = home, store
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._behind: dict[str, Saved] = {}
        self._last_saved: dict[str, Record] = {}
        self._unsent: list[Reply] = []
        self._catching_up: asyncio.Task[None] | None = None

    async def call(self, use: Callable[[Store], T]) -> T:
        """Use the store in the writer's thread, once it is this caller's turn."""
        async with self._turn:
            return await asyncio.get_running_loop().run_in_executor(self._thread, use, self._store)

    async def save(self, record: Record, at: float, notes: Sequence[Note], replies: Sequence[Reply]) -> None:
        """Put the record on disk. Raises Refusal if neither the store nor its file takes it."""
        saved = Saved(record, at, tuple(notes), tuple(replies))
        is_unchanged = self._last_saved.get(record.name) is record
        is_quick = not replies and _may_skip_the_disk(record, notes, is_unchanged=is_unchanged)
        if not (is_quick and await self._save_quickly(saved)):
            await self.call(lambda _: self._save_durably(saved))
            self._keep_catching_up()
        self._last_saved[record.name] = record

    async def answer(self, *replies: Reply) -> None:
        await self.call(lambda _: self._unsent.extend(replies))
        await self.call(lambda _: self._catch_up())
        self._keep_catching_up()

    async def forget(self, name: str) -> None:
        def delete(store: Store) -> None:
            store.forget(name)
            self._behind.pop(name, None)
            record_files.remove(self._home, name)

        await self.call(delete)
        self._last_saved.pop(name, None)

    async def close(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()
        await self.call(lambda store: store.wait_for_locks(LOCK_SECONDS))
        await self.call(lambda _: self._catch_up())
        self._thread.shutdown()

    async def _save_quickly(self, saved: Saved) -> bool:
        """Save without waiting for the disk, which takes less time than waking a thread."""
        async with self._turn:
            if self.trouble:
                return False
            try:
                self._store.save(saved.record, saved.at, saved.notes, saved.replies, durable=False)
            except Refusal:
                return False
        await asyncio.sleep(0)
        return True

    def _save_durably(self, saved: Saved) -> None:
        try:
            if self._behind:
                raise Refusal(self.trouble)
            self._store.save(saved.record, saved.at, saved.notes, saved.replies)
        except Refusal as refusal:
            self._save_aside(saved, refusal)
        else:
            with contextlib.suppress(OSError):
                record_files.write(self._home, Saved(saved.record, saved.at), durable=False)

    def _save_aside(self, saved: Saved, refusal: Refusal) -> None:
        """Write the record to its own file alone, with all that the store has not taken yet."""
        if earlier := self._behind.get(saved.record.name):
            notes = (*earlier.notes, *saved.notes)[-MAX_POSTPONED_NOTES:]
            saved = Saved(saved.record, saved.at, notes, (*earlier.replies, *saved.replies))
        try:
            record_files.write(self._home, saved, durable=True)
        except OSError:
            raise refusal from None
        self._behind[saved.record.name], self.trouble = saved, str(refusal)

    def _catch_up(self) -> None:
        """Give the store the records and replies that it refused earlier."""
        try:
            for name, saved in list(self._behind.items()):
                self._store.save(saved.record, saved.at, saved.notes, saved.replies)
                del self._behind[name]
            if self._unsent:
                self._store.requests.answer(*self._unsent)
            self._unsent, self.trouble = [], None
        except Refusal as refusal:
            self.trouble = str(refusal)

    def _keep_catching_up(self) -> None:
        async def retry() -> None:
            while self.trouble:
                await asyncio.sleep(RETRY_SECONDS)
                await self.call(lambda _: self._catch_up())

        if self.trouble and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(retry())


def _may_skip_the_disk(record: Record, notes: Sequence[Note], *, is_unchanged: bool) -> bool:
    """Whether a save has to survive only a crash, and not a power cut.

    That holds for a step inside a stateless rollout, as a power cut ends its launch. It also holds when only
    events are new, as after a gateway's answer.
    """
    if any(note.kind in events.DURABLE for note in notes):
        return False
    if is_unchanged and notes:
        return True
    is_stateless = not any(target.stateful for target in record.targets())
    return record.rollouts.current is not None and is_stateless
