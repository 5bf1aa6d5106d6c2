"""Carries filed requests to their workers, and answers those that no worker can."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.actuate import leftovers
from reconciler.diff import recovery
from reconciler.errors import Refusal, describe, unknown_target
from reconciler.linux import clock
from reconciler.loop.halting import Halt
from reconciler.loop.worker import Worker
from reconciler.model.actions import Note, Reply
from reconciler.model.facts import EVERYTHING, Request
from reconciler.model.record import Record
from reconciler.observed import receipts
from reconciler.status import report
from reconciler.store import loading, record_files

if TYPE_CHECKING:
    from reconciler.loop.engine import Engine


class Inbox:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._last = 0
        self._lock = asyncio.Lock()
        self.halt: Halt | None = None
        self.halting = 0
        """The id of the `down --all` that is being carried out."""

    async def open(self, *, resume: bool) -> None:
        """The first requests reach their workers together with the bindings, so nothing starts only to be stopped."""
        store = self._engine.store
        self.halting = next((number for number, target, _ in store.requests(0) if target == EVERYTHING), 0)
        for name, worker in self._engine.workers.items():
            if resume and not self.halting and worker.record.stop == "halt":
                store.file(name, Request("resume"))
        filed = store.requests(0)
        self._engine.resolve()
        await self._deliver(filed)

    async def collect(self) -> None:
        async with self._lock:
            await self._deliver(await self._engine.store_writer.call(lambda store: store.requests(self._last)))

    async def halt_for_shutdown(self) -> None:
        """Stop everything with no request in the store, which may be locked or on a full disk."""
        async with self._lock:
            taken = [worker.record.last_request for worker in self._engine.workers.values()]
            number = max(clock.wall_ms(), self._last, *taken) + 1
            await self._deliver([(number, EVERYTHING, Request("halt"))])

    async def close(self) -> None:
        if not self.halting:
            return
        workers = self._engine.workers.items()
        left = [name for name, worker in workers if worker.record.listeners or worker.record.launches()]
        names = ", ".join((*left, *self._engine.damaged))
        if not names:
            await leftovers.stop_gateways(self._engine.home, self._engine.exits)
        outcome = f"could not stop {names}" if names else "everything is down"
        await self._engine.store_writer.answer(Reply(self.halting, not names, outcome))

    async def _deliver(self, filed: list[tuple[int, str, Request]]) -> None:
        answers = []
        for number, name, request in filed:
            self._last = number
            try:
                if outcome := await self._route(name, replace(request, id=number)):
                    answers.append(Reply(number, True, outcome))
            except (Refusal, OSError) as error:
                answers.append(Reply(number, False, describe(error)))
        if answers:
            await self._engine.store_writer.answer(*answers)

    async def _route(self, name: str, request: Request) -> str | None:
        """Hand a request to whoever carries it out. Returns its outcome if that is known at once."""
        engine, worker = self._engine, self._engine.workers.get(name)
        if self.halt or (name == EVERYTHING and self.halting not in (0, request.id)):
            raise Refusal("everything is already being stopped")
        if name == EVERYTHING:
            self.halting, self.halt = request.id, Halt(request, engine.workers)
            engine.resolve()
            engine.rested()
        elif name in engine.damaged:
            return await self._salvage(name, request)
        elif request.verb == "purge":
            return await self._purge(name)
        elif worker and (worker.desired.target or report.shown(worker.record)):
            worker.request(request)
        else:
            raise Refusal(self._unknown(name))
        return None

    async def _salvage(self, name: str, request: Request) -> str | None:
        """Keep an unreadable record aside, and go on from its own file, or from what the disk says was started."""
        engine, home, now = self._engine, self._engine.home, self._engine.clock.time()
        saved, launches = record_files.read(home, name), receipts.of_target(home, name)
        if request.verb == "restore" and saved:
            record = loading.with_strays(home, saved.record, now)
        elif request.verb == "redeploy":
            record = recovery.salvage(
                name, engine.damaged[name], launches, loading.leases_of(home, name, launches), now
            )
        else:
            raise Refusal(f"{name}: {report.damage(name, engine.damaged[name], has_copy=saved is not None)}")
        await engine.store_writer.call(lambda store: store.set_aside(name))
        await engine.save(record, [Note("restored", "its unreadable record was set aside")], [])
        del engine.damaged[name]
        engine.workers[name] = Worker(engine, record)
        engine.resolve()
        if request.verb == "restore":
            return f"{name}: its record is restored from its own file; see `reconcile status {name}`"
        engine.workers[name].request(request)
        return None

    async def _purge(self, name: str) -> str:
        engine, worker = self._engine, self._engine.workers.get(name)
        if worker is None and name not in loading.entries(engine.home.targets):
            raise Refusal(self._unknown(name))
        if worker and worker.desired.presence in ("present", "rejected"):
            raise Refusal(f"{name} still has a binding; delete that first")
        if worker and (worker.record.launches() or worker.record.listeners):
            raise Refusal(f"{name} has not stopped yet; run `reconcile down {name}` first")
        record = worker.record if worker else Record(name)
        others = [
            target
            for other in engine.workers.values()
            for target in (*other.record.targets(), other.desired.target)
            if target and other is not worker
        ]
        return await engine.without(name, lambda: engine.performer.purge(record, others))

    def _unknown(self, name: str) -> str:
        engine = self._engine
        rejected = next((each for each in engine.rejected if each.file.endswith(f"/{name}.toml")), None)
        known = [other for other, worker in engine.workers.items() if worker.record.wanted or worker.desired.target]
        return f"{name}: its binding is rejected: {rejected}" if rejected else unknown_target(name, known)
