"""Carries filed requests to their workers, and answers those that no worker can."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.diff import transitions
from reconciler.errors import unknown_target
from reconciler.loop import report
from reconciler.loop.worker import Worker
from reconciler.model.actions import Reply
from reconciler.model.facts import EVERYTHING, Request
from reconciler.observed import host, receipts

if TYPE_CHECKING:
    from reconciler.loop.engine import Engine


class Inbox:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._last = 0
        self._lock = asyncio.Lock()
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
            await self._deliver(await self._engine.scribe.call(lambda store: store.requests(self._last)))

    async def close(self) -> None:
        if not self.halting:
            return
        workers = self._engine.workers.items()
        left = [name for name, worker in workers if worker.record.fronts or worker.record.launches()]
        names = ", ".join((*left, *self._engine.damaged))
        await self._answer(Reply(self.halting, not names, f"could not stop {names}" if names else "everything is down"))

    async def _deliver(self, filed: list[tuple[int, str, Request]]) -> None:
        engine, answers = self._engine, []
        for number, name, request in filed:
            self._last, numbered = number, replace(request, id=number)
            if name == EVERYTHING:
                if self.halting not in (0, number):
                    answers.append(Reply(number, False, "everything is already being stopped"))
                    continue
                self.halting = number
                for worker in engine.workers.values():
                    worker.request(numbered)
                engine.rested()
            elif name in engine.damaged and request.verb == "redeploy":
                await self._salvage(name, numbered)
            elif name in engine.damaged:
                answers.append(Reply(number, False, f"{name}: {report.damage(name, engine.damaged[name])}"))
            elif name in engine.workers and (
                engine.workers[name].desired.target or report.shown(engine.workers[name].record)
            ):
                engine.workers[name].request(numbered)
            else:
                answers.append(Reply(number, False, self._unknown(name)))
        if answers:
            await self._answer(*answers)

    async def _salvage(self, name: str, request: Request) -> None:
        """Keep the unreadable record aside, and begin a new one from what the disk says was started."""
        engine, now = self._engine, self._engine.clock.time()
        await engine.scribe.call(lambda store: store.set_aside(name))
        launches = receipts.of_target(engine.home, name)
        leases = filter(None, (host.lease_in(engine.home.lease(name, launch.workload)) for launch in launches))
        engine.workers[name] = Worker(
            engine, transitions.salvage(name, engine.damaged.pop(name), launches, leases, now)
        )
        engine.resolve()
        engine.workers[name].request(request)

    def _unknown(self, name: str) -> str:
        engine = self._engine
        rejected = next((each for each in engine.rejected if each.file.endswith(f"/{name}.toml")), None)
        known = [other for other, worker in engine.workers.items() if worker.record.wanted or worker.desired.target]
        return f"{name}: its binding is rejected: {rejected}" if rejected else unknown_target(name, known)

    async def _answer(self, *replies: Reply) -> None:
        await self._engine.scribe.call(lambda store: store.answer(*replies))
