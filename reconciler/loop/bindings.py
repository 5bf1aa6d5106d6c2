"""Follows the bindings directory, and keeps each worker told of what is desired of its target."""

import asyncio
from collections.abc import Callable

from reconciler.desired.directory import Directory
from reconciler.desired.problems import Problem
from reconciler.loop.fleet import Fleet
from reconciler.loop.watch import Watch
from reconciler.loop.worker import Worker
from reconciler.model.events import EventKind, Note
from reconciler.model.record import Record

REREAD_SECONDS = 0.02
"""How soon a file that was still being written is read again."""


class Bindings:
    def __init__(self, directory: Directory, fleet: Fleet, tell: Callable[[str, Note], None]) -> None:
        self.rejected: list[Problem] = []
        self.watch = Watch(directory.path, self.refresh)
        self._directory, self._fleet, self._tell = directory, fleet, tell
        self._reread: asyncio.TimerHandle | None = None

    def open(self) -> None:
        """Begin to watch, and read every file. The workers are told by the first `resolve`."""
        self.watch.arm()
        self._directory.scan()

    def close(self) -> None:
        self.watch.close()
        if self._reread:
            self._reread.cancel()

    def refresh(self, file_names: set[str] | None = None) -> None:
        """Read those files again, or all, and pass on what has changed."""
        if changed := self._directory.scan(file_names):
            if amended := self._directory.amend(changed, self._fleet.workers):
                self._fleet.hand_out(amended)
            else:
                self.resolve()
        if self._directory.unfinished:
            if self._reread:
                self._reread.cancel()
            self._reread = asyncio.get_running_loop().call_later(REREAD_SECONDS, self._reread_unfinished)

    def resolve(self) -> None:
        """Work out what is desired of every target, from all bindings and all records, and tell the workers."""
        resolution = self._directory.resolve(self._fleet.records())
        known = set(self.rejected)
        for problem in resolution.rejected:
            if problem not in known and not self._directory.is_unfinished(problem.file):
                self._tell("", Note(EventKind.REJECTED, str(problem)))
        self.rejected = resolution.rejected
        self._fleet.hand_out(resolution.desired)

    def follow(self, worker: Worker, before: Record) -> None:
        """Resolve again if a target has taken or given up something that may decide another binding's fate."""
        may_matter = bool(self.rejected) or worker.memory.desired.presence == "vanished"
        if may_matter and _claims(before) != _claims(worker.record):
            self.resolve()

    def _reread_unfinished(self) -> None:
        self.refresh(set(self._directory.unfinished))


def _claims(record: Record) -> tuple[object, ...]:
    return record.routing.listeners, record.intent.takedown, record.intent.wanted
