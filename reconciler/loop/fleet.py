"""The workers, one for each target that has a record or a binding."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping

from reconciler.loop.services import Services
from reconciler.loop.worker import OnDecided, Worker
from reconciler.model.facts import Desired
from reconciler.model.record import Record


class Fleet:
    def __init__(
        self, services: Services, damaged: dict[str, str], on_decided: OnDecided, on_idle: Callable[[], None]
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self.damaged = damaged
        """Why each unreadable record cannot be read. Such a target has no worker, and is left as it is."""
        self._services, self._on_decided, self._on_idle = services, on_decided, on_idle
        self._active: set[str] = set()
        self._set_apart: set[str] = set()

    @property
    def active(self) -> list[Worker]:
        """The workers that run passes. The others only hold their records, as this run is not about them."""
        return [self.workers[name] for name in self._active]

    def records(self) -> dict[str, Record]:
        return {name: worker.record for name, worker in self.workers.items()}

    def add(self, record: Record) -> Worker:
        """Give a record a worker. It does nothing until it is told what is desired."""
        worker = self.workers[record.name] = Worker(record, self._services, self._on_decided, self._on_idle)
        return worker

    def hand_out(self, wishes: Mapping[str, Desired]) -> None:
        """Tell each target's worker what is desired of it, and wake those for which that is news."""
        mode = self._services.mode
        for name, wish in wishes.items():
            if wish.target:
                self._services.performer.ports.avoid(wish.target.listeners)
            if name in self.damaged or name in self._set_apart or (mode.halt_request and name not in self.workers):
                continue
            worker = self.workers.get(name) or self.add(Record(name))
            desired = mode.limit(wish, worker.record)
            is_news = worker.memory.desired != desired or name not in self._active
            worker.memory.desired = desired
            if is_news and mode.looks_after(name):
                self._active.add(name)
                worker.wake()

    @contextlib.asynccontextmanager
    async def removing(self, name: str) -> AsyncIterator[None]:
        """Remove a target's worker, and make no new one while the block runs. If that fails, the worker is put back."""
        self._set_apart.add(name)
        self._active.discard(name)
        worker = self.workers.pop(name, None)
        try:
            if worker:
                await worker.close()
            yield
        except BaseException:
            if worker:
                self.add(worker.record)
            raise
        finally:
            self._set_apart.discard(name)

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self.workers.values()))
