"""The loop itself: it feeds the workers their bindings and requests, and lends them what they share."""

import asyncio
import contextlib
import gc
import json
import resource
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from reconciler import control
from reconciler.actuate.performer import Performer
from reconciler.desired import settings as host_settings
from reconciler.desired.directory import Directory
from reconciler.desired.problems import Problem
from reconciler.errors import Refusal
from reconciler.linux import threads
from reconciler.linux.exits import Exits
from reconciler.loop.exporters import Exporters
from reconciler.loop.inbox import Inbox
from reconciler.loop.journal import StoreWriter
from reconciler.loop.watch import Watch
from reconciler.loop.worker import Worker
from reconciler.model import actions
from reconciler.model.actions import Action, Decision, Note, Reply
from reconciler.model.facts import EVERYTHING, Desired, Offer, Result
from reconciler.model.record import Record, Wait
from reconciler.observed import host
from reconciler.observed.probes import Prober
from reconciler.status import report
from reconciler.store import loading
from reconciler.store.context import Context
from reconciler.store.database import Store

SCAN_SECONDS = 5.0
POLL_SECONDS = 0.5
SOON_SECONDS = 0.02
OWED_SECONDS = 30.0
STORE_SECONDS = 0.1
"""How long the running loop waits for a lock on the store, before it carries on without."""
MAX_PASSES = 8
"""At once. A thousand in one turn of the event loop would make every challenge in flight time out."""


class Engine:
    def __init__(
        self, context: Context, store: Store, tell: Callable[[str, Note], None], *, only: Collection[str] | None = None
    ) -> None:
        """The caller holds the home's lock. With `only`, it is there for one command and the targets that it names."""
        self.home, self.store = context.home, store
        self.directory = Directory(context.directory(store), context.run_as)
        self.settings = host_settings.read(self.home.settings)
        loaded = loading.load(self.home, store)
        loading.settle(self.home, store, loaded, self.directory.path)
        for name, saved in loaded.corrections.items():
            tell(name, saved.notes[-1])
        self.clock = loaded.clock
        self.exits = Exits()
        self.store_writer = StoreWriter(self.home, store)
        self.turns = asyncio.Semaphore(MAX_PASSES)
        self.newcomers = asyncio.Lock()
        self.performer = Performer(self.home, self.settings, context.run_as, self.exits)
        self.offers: dict[str, Offer] = {}
        self.rejected: list[Problem] = []
        self.damaged = loaded.damaged
        self.workers = {name: Worker(self, record) for name, record in loaded.records.items()}
        self.inbox = Inbox(self)
        self.watch = Watch(self.directory.path, self.refresh)
        self._prober = Prober(self.home, self.settings, self.clock.time)
        self._tell, self._only = tell, only
        self._active: set[str] = set()
        self._providers: set[str] = set()
        """With `only`: the other targets that have to be looked after, because those need them."""
        self._purging: set[str] = set()
        self._dependents: set[str] = set()
        self._owed: dict[str, Wait] = {}
        self._changed = asyncio.Event()
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._stopping = False
        self.lost_store = False
        """It stopped because its store was deleted or replaced, and should be run again on the new one."""

    async def run(self, *, once: bool, ready: Callable[[], None] = lambda: None) -> None:
        """Until it is stopped or, with `once`, until nothing more happens by itself."""
        _raise_descriptor_limit()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        self._exporters = Exporters(self.home, self.settings, self.damaged, lasting=not once)
        for worker in self.workers.values():
            self.performer.ports.follow(worker.record)
            self._exporters.adopt(worker.record)
        for name, why in self.damaged.items():
            self._tell(name, Note("damaged", report.damage(name, why)))
        server = await asyncio.start_unix_server(self._serve, sock=control.listen(self.home))
        try:
            records = [worker.record for worker in self.workers.values()]
            self.performer.tend(records)
            await asyncio.wait([asyncio.create_task(self.performer.protect_releases(records))], timeout=1)
            self.watch.arm()
            self.directory.scan()
            await self.inbox.open(resume=self._only is None)
            await self.store_writer.call(lambda store: store.wait_for_locks(STORE_SECONDS))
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
            await self._exporters.close()
            await self.store_writer.close()
            await self.performer.close()
            self.exits.close()

    def stop(self) -> None:
        self._stopping = True
        self._changed.set()

    async def without(self, name: str, delete: Callable[[], str]) -> str:
        """Forget a stopped target, while `delete` removes its files. A new binding of that name waits meanwhile."""
        self._purging.add(name)
        self._active.discard(name)
        self._dependents.discard(name)
        worker = self.workers.pop(name, None)
        try:
            if worker:
                await worker.close()
            outcome = await threads.run(delete)
            await self.store_writer.forget(name)
        except BaseException:
            self.workers |= {name: Worker(self, worker.record)} if worker else {}
            raise
        finally:
            self._purging.discard(name)
            self.resolve()
        self.performer.ports.follow(Record(name))
        return outcome

    def scan(self) -> None:
        """Covers lost events, and whatever raises none."""
        self._check_store()
        self._later(POLL_SECONDS if self.watch.trouble else SCAN_SECONDS, self.scan)
        self.watch.arm()
        self.refresh(None)
        now, gateway_facts = self.clock.time(), host.GatewayFactsByKey()
        for name in self._active:
            self.workers[name].scan(now, gateway_facts)
        self._exporters.scan()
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
            self.performer.ports.avoid(desired.target.listeners if desired.target else ())
            if name in self.damaged or name in self._purging or (self.inbox.halting and name not in self.workers):
                continue
            worker = self.workers.get(name) or self.workers.setdefault(name, Worker(self, Record(name)))
            if name in self._providers and worker.record.admitted and worker.record.wanted:
                desired = replace(desired, presence="present", target=worker.record.wanted)  # Nobody asked about it.
            if self._only is not None or self.inbox.halting:
                desired = replace(desired, on_request=True)
            changed, worker.desired = worker.desired != desired, desired
            looked_after = (
                self._only is None or EVERYTHING in self._only or name in self._only or name in self._providers
            )
            if looked_after and (changed or name not in self._active):
                self._active.add(name)
                worker.wake()

    async def perform(self, target: str, action: Action) -> Result:
        if isinstance(action, actions.Preflight) and (
            action.target.state or action.target.workload.sandbox.read_write_paths
        ):
            self.performer.reserve_user(action.target)
        if isinstance(action, actions.Probe):
            return await self._prober.probe(action)
        return await self.performer.perform(target, action)

    async def save(self, record: Record, notes: Sequence[Note], replies: Sequence[Reply]) -> None:
        """`down --all` is answered by the inbox, once every target has stopped."""
        own = [reply for reply in replies if reply.request != self.inbox.halting]
        await self.store_writer.save(record, self.clock.time(), notes, own)

    def decided(self, worker: Worker, before: Record, decision: Decision) -> None:
        record, name, notes = worker.record, worker.record.name, decision.notes
        for note in notes:
            self._tell(name, note)
        if record is not before:
            self.performer.ports.follow(record)
        self._exporters.follow(before, record, worker.proofs, notes, self.clock.time())
        until = record.waiting.until if record.waiting else None
        if name not in self.offers and record.waiting and until and until < self.clock.time() + OWED_SECONDS:
            self._owed[name] = record.waiting
        self._follow_providers(record, decision.offer)
        if (self.rejected or worker.desired.presence == "vanished") and _claims(before) != _claims(record):
            self.resolve()

    def _follow_providers(self, record: Record, offer: Offer) -> None:
        """Wake those that wait for a provider whenever an offer changes."""
        if record.awaits_providers or record.starts_cold:
            self._dependents.add(record.name)
            # Only their own workers can prove its providers.
            if self._only is not None and (more := self._providers_of(record) - self._providers - set(self._only)):
                self._providers |= more
                self.resolve()
        else:
            self._dependents.discard(record.name)
        if self.offers.get(record.name) != offer:
            self.offers[record.name] = offer
            for dependent in self._dependents - {record.name}:
                self.workers[dependent].wake()

    def _providers_of(self, record: Record) -> set[str]:
        """The targets that the record needs by name, or that have a capability which it needs."""
        needs = [dependency for target in record.targets() for dependency in target.dependencies]
        names, wanted = {need.target for need in needs if need.target}, {need.wants.identity for need in needs}
        for name, worker in self.workers.items():
            if any(offered.identity in wanted for target in worker.record.targets() for offered in target.provides):
                names.add(name)
        return names

    def _check_store(self) -> None:
        if self.store.is_replaced():
            self.lost_store = True
            self.stop()

    def rested(self) -> None:
        if self.inbox.halt:
            self.inbox.halt.advance()
        self._changed.set()

    def _settled(self) -> bool:
        """A backoff that was already running at the start is sat out, if it is short."""
        owed = any(self.workers[name].record.waiting == self._owed[name] for name in self._active & self._owed.keys())
        return not owed and not any(self.workers[name].busy for name in self._active)

    def _reread(self) -> None:
        self.refresh(set(self.directory.unfinished))

    def _later(self, seconds: float, call: Callable[[], None]) -> None:
        if call in self._timers:
            self._timers[call].cancel()
        self._timers[call] = asyncio.get_running_loop().call_later(seconds, call)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, Refusal, asyncio.CancelledError):
            answer: dict[str, Any] = {}
            if await reader.read(1) == control.REPORT:
                answer = self.report()
            else:
                self._check_store()
                self.refresh(None)  # A command often follows an edit at once.
                await self.inbox.collect()
            writer.write(json.dumps(answer).encode())
            await writer.drain()

    def report(self) -> dict[str, Any]:
        views = {
            name: report.View(each.record, each.desired, each.proofs, each.trouble)
            for name, each in self.workers.items()
        }
        warnings = ([self.watch.trouble] if self.watch.trouble else []) + self._exporters.troubles
        if self.store_writer.trouble:
            warnings.append(f"commands have to wait, as the store cannot be written ({self.store_writer.trouble})")
        return report.status(
            self.home, views, self.damaged, self.rejected, self.clock.time(), loop=True, warnings=warnings
        )


def _claims(record: Record) -> tuple[object, ...]:
    return record.listeners, record.stop, record.wanted


def _raise_descriptor_limit() -> None:
    """Each launch takes two descriptors, and each of nginx's connections one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
