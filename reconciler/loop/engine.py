"""The loop itself: it feeds the workers their bindings and requests, and lends them what they share."""

import asyncio
import contextlib
import gc
import json
import resource
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reconciler.actuate.performer import Performer
from reconciler.desired import settings as host_settings
from reconciler.desired.directory import Directory
from reconciler.desired.document import Problem
from reconciler.errors import Refusal
from reconciler.loop import control, report
from reconciler.loop.context import Context
from reconciler.loop.inbox import Inbox
from reconciler.loop.journal import Scribe
from reconciler.loop.outlets import Outlets
from reconciler.loop.store import Store
from reconciler.loop.watch import Watch
from reconciler.loop.worker import Worker
from reconciler.model import actions
from reconciler.model.actions import Action, Decision, Note, Reply
from reconciler.model.facts import Desired, Offer, Result
from reconciler.model.record import Record, Wait
from reconciler.observed import clock, host
from reconciler.observed.exits import Exits
from reconciler.observed.looks import Looker

SCAN_SECONDS = 5.0
POLL_SECONDS = 0.5
SOON_SECONDS = 0.02
OWED_SECONDS = 30.0
MOST_PASSES = 8
"""At once. A thousand in one turn of the event loop would make every challenge in flight time out."""


class Engine:
    def __init__(
        self, context: Context, store: Store, tell: Callable[[str, Note], None], *, only: Collection[str] | None = None
    ) -> None:
        """The caller holds the home's lock. With `only`, other targets are left as they are."""
        self.home, self.store, self.clock = context.home, store, store.clock()
        self.directory = Directory(context.directory(store), context.run_as)
        self.settings = host_settings.read(self.home.settings)
        with contextlib.suppress(Refusal):  # A full disk must not keep the loop from supervising.
            store.remember(bindings=self.directory.path, boot=clock.boot_id(), offset=repr(self.clock.offset))
        self.exits = Exits()
        self.scribe = Scribe(store)
        self.turns = asyncio.Semaphore(MOST_PASSES)
        self.newcomers = asyncio.Lock()
        self.performer = Performer(self.home, self.settings, context.run_as, self.exits)
        self.offers: dict[str, Offer] = {}
        self.rejected: list[Problem] = []
        records = store.records()
        self.damaged = records.damaged
        self.workers = {name: Worker(self, record) for name, record in records.whole.items()}
        self.inbox = Inbox(self)
        self.watch = Watch(self.directory.path, self.refresh)
        self._looker = Looker(self.home, self.settings, self.clock.time)
        self._tell, self._only = tell, only
        self._active: set[str] = set()
        self._dependents: set[str] = set()
        self._owed: dict[str, Wait] = {}
        self._changed = asyncio.Event()
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._stopping = False

    async def run(self, *, once: bool, ready: Callable[[], None] = lambda: None) -> None:
        """Until it is stopped or, with `once`, until nothing more happens by itself."""
        _raise_descriptor_limit()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        self._outlets = Outlets(self.home, self.settings, self.damaged, lasting=not once)
        for worker in self.workers.values():
            self.performer.ports.follow(worker.record)
            self._outlets.adopt(worker.record)
        for name, why in self.damaged.items():
            self._tell(name, Note("damaged", report.damage(name, why)))
        server = await asyncio.start_unix_server(self._serve, sock=control.listen(self.home))
        try:
            self.performer.tend([worker.record for worker in self.workers.values()])
            self.watch.arm()
            self.directory.scan()
            await self.inbox.open(resume=self._only is None)
            self._later(SCAN_SECONDS, self.scan)
            gc.freeze()  # What is loaded by now stays, and need not be searched for garbage again.
            ready()
            while not (self._stopping or ((once or self.inbox.halting) and self._settled())):
                self._changed.clear()
                await self._changed.wait()
            await self.inbox.close()
        finally:
            server.close()
            self.watch.close()
            for timer in self._timers.values():
                timer.cancel()
            await asyncio.gather(*(worker.close() for worker in self.workers.values()))
            await self._outlets.close()
            self.scribe.close()
            await self.performer.close()
            self.exits.close()

    def stop(self) -> None:
        self._stopping = True
        self._changed.set()

    def scan(self) -> None:
        """Covers lost events, and whatever raises none."""
        self._later(POLL_SECONDS if self.watch.trouble else SCAN_SECONDS, self.scan)
        self.watch.arm()
        self.refresh(None)
        now, listeners = self.clock.time(), host.Listeners()
        for name in self._active:
            self.workers[name].scan(now, listeners)
        self._outlets.scan()
        self.performer.tend([self.workers[name].record for name in self._active])
        self._changed.set()

    def refresh(self, names: set[str] | None) -> None:
        if changed := self.directory.scan(names):
            if amended := self.directory.amend(changed, self.workers):
                self._hand_out(amended)
            else:
                self.resolve()
        if self.directory.unfinished:
            self._later(SOON_SECONDS, self._reread)

    def resolve(self) -> None:
        """Give every worker what is now desired of it."""
        resolution = self.directory.resolve({name: worker.record for name, worker in self.workers.items()})
        known = set(self.rejected)
        for problem in resolution.rejected:
            if problem not in known and not self.directory.is_unfinished(problem.file):
                self._tell("", Note("rejected", str(problem)))
        self.rejected = resolution.rejected
        self._hand_out(resolution.desired)

    def _hand_out(self, wishes: dict[str, Desired]) -> None:
        for name, desired in wishes.items():
            self.performer.ports.avoid(desired.target.fronts if desired.target else ())
            if name in self.damaged or (self.inbox.halting and name not in self.workers):
                continue
            worker = self.workers.get(name) or self.workers.setdefault(name, Worker(self, Record(name)))
            changed, worker.desired = worker.desired != desired, desired
            if (changed or name not in self._active) and (self._only is None or name in self._only):
                self._active.add(name)
                worker.wake()

    async def perform(self, target: str, action: Action) -> Result:
        if isinstance(action, actions.Look):
            return await self._looker.look(action)
        return await self.performer.perform(target, action)

    async def save(self, record: Record, notes: Sequence[Note], replies: Sequence[Reply]) -> None:
        """`down --all` is answered by the inbox, once every target has stopped."""
        own = [reply for reply in replies if reply.request != self.inbox.halting]
        await self.scribe.save(record, self.clock.time(), notes, own)

    def decided(self, worker: Worker, before: Record, decision: Decision) -> None:
        record, name, notes = worker.record, worker.record.name, decision.notes
        for note in notes:
            self._tell(name, note)
        if record is not before:
            self.performer.ports.follow(record)
        self._outlets.follow(before, record, worker.proofs, notes, self.clock.time())
        until = record.waiting.until if record.waiting else None
        if name not in self.offers and record.waiting and until and until < self.clock.time() + OWED_SECONDS:
            self._owed[name] = record.waiting
        self._follow_providers(record, decision.offer)
        if (self.rejected or worker.desired.presence == "vanished") and _claims(before) != _claims(record):
            self.resolve()

    def _follow_providers(self, record: Record, offer: Offer) -> None:
        """Wake those that wait for a provider whenever an offer changes."""
        if record.awaits_providers:
            self._dependents.add(record.name)
            if self._only is not None:
                self._only = None  # Only their own workers can prove its providers.
                self.resolve()
        else:
            self._dependents.discard(record.name)
        if self.offers.get(record.name) != offer:
            self.offers[record.name] = offer
            for dependent in self._dependents - {record.name}:
                self.workers[dependent].wake()

    def rested(self) -> None:
        self._changed.set()

    def _settled(self) -> bool:
        """A backoff that was already running at the start is sat out, if it is short."""
        owed = any(self.workers[name].record.waiting == wait for name, wait in self._owed.items())
        return not owed and not any(self.workers[name].busy for name in self._active)

    def _reread(self) -> None:
        self.refresh(set(self.directory.unfinished))

    def _later(self, seconds: float, call: Callable[[], None]) -> None:
        if call in self._timers:
            self._timers[call].cancel()
        self._timers[call] = asyncio.get_running_loop().call_later(seconds, call)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, Refusal):
            answer: dict[str, Any] = {}
            if await reader.read(1) == control.REPORT:
                answer = self.report()
            else:
                self.refresh(None)  # A command often follows an edit at once.
                await self.inbox.collect()
            writer.write(json.dumps(answer).encode())
            await writer.drain()

    def report(self) -> dict[str, Any]:
        views = {name: report.View(each.record, each.proofs, each.trouble) for name, each in self.workers.items()}
        warnings = ([self.watch.trouble] if self.watch.trouble else []) + self._outlets.troubles
        return report.status(views, self.damaged, self.rejected, self.clock.time(), loop=True, warnings=warnings)


def _claims(record: Record) -> tuple[object, ...]:
    return record.fronts, record.stop, record.wanted


def _raise_descriptor_limit() -> None:
    """Each launch takes two descriptors, and each of nginx's connections one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
