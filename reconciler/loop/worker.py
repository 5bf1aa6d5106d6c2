"""One target's passes: observe, decide, store, act."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from reconciler import diff
from reconciler.actuate import ceilings
from reconciler.errors import Refusal, describe
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.actions import Action, Decision, Note, Reply
from reconciler.model.facts import Desired, Observed, Offer, Proof, Request, Result
from reconciler.model.record import ProcessId, Record
from reconciler.observed import host, processes
from reconciler.observed.clock import Clock

log = logging.getLogger(__name__)


class Surroundings(Protocol):
    home: Home
    clock: Clock
    exits: processes.Exits
    turns: asyncio.Semaphore
    newcomers: asyncio.Lock

    @property
    def offers(self) -> Mapping[str, Offer]: ...

    async def perform(self, target: str, action: Action) -> Result: ...

    async def save(self, record: Record, notes: list[Note], replies: list[Reply]) -> None: ...

    def decided(self, worker: "Worker", before: Record, offer: Offer, notes: list[Note]) -> None: ...

    def rested(self) -> None: ...


@dataclass
class _Unsaved:
    """What the store refused. It holds in memory, so that backoffs and rollbacks work on a full disk."""

    error: str
    notes: list[Note] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)


class Worker:
    def __init__(self, around: Surroundings, record: Record) -> None:
        self.record = record
        self.desired = Desired("absent")
        self.proofs: dict[str, Proof] = {}
        self.trouble: str | None = None
        self._around = around
        self._requests: list[Request] = []
        self._results: dict[str, Result] = {}
        self._background: dict[str, asyncio.Task[None]] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        self._unsaved: _Unsaved | None = None
        self._seen: Observed | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at: float | None = None
        self._task: asyncio.Task[None] | None = None
        self._woken = self._busy = self._closed = self._steady = False

    @property
    def busy(self) -> bool:
        return self._busy or self._task is not None

    @property
    def active(self) -> bool:
        """Whether a pass or an action, routine or not, is under way at this moment."""
        return self._task is not None or bool(self._background)

    def wake(self, *, routine: bool = False) -> None:
        """A routine wake, for a challenge, says nothing about the host. The scan and pidfds do."""
        self._woken, self._steady = True, self._steady and routine
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(self._run())

    def request(self, request: Request) -> None:
        self._requests.append(request)
        self.wake()

    def scan(self, now: float) -> None:
        """Wake if anything differs from what the last pass saw."""
        due = self._wake_at is not None and self._wake_at <= now
        try:
            if self._task is None and (due or self.trouble or self._observe() != self._seen):
                self.wake()
        except Exception:
            self.wake()  # The pass meets the same fault, and reports it.

    async def close(self) -> None:
        self._closed = True
        tasks = [*self._background.values(), *self._cancelled, *([self._task] if self._task else [])]
        self._schedule(None)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self) -> None:
        try:
            while self._woken:
                async with (
                    self._around.newcomers if self._may_begin() else contextlib.nullcontext(),
                    self._around.turns,
                ):
                    self._woken = False
                    decision, todo = await self._pass()
                await self._act(decision, todo)
                self.trouble = f"its record cannot be stored: {self._unsaved.error}" if self._unsaved else None
        except Exception as error:
            # One target's fault must not reach the others. The next scan tries again.
            if self.trouble is None:
                log.exception("%s: the pass failed", self.record.name)
            self.trouble, self._busy, self._steady = f"its last pass failed: {describe(error)}", False, False
        finally:
            self._task = None
        self._around.rested()

    def _may_begin(self) -> bool:
        """Such passes queue one at a time, so that under load what has begun ends before more begins."""
        record, asked = self.record, self.desired.target
        steady = self._seen and record.running and not self._requests and asked in (None, record.wanted)
        return not (steady or record.deploy or record.restart or record.retiring)

    async def _pass(self) -> tuple[Decision, list[Action]]:
        if self._unsaved:
            await self._store(self.record, [], [])
        before, results, self._results = self.record, self._results, {}
        desired = replace(self.desired, requests=tuple(self._requests))
        self._seen = (self._steady and self._seen) or self._observe()
        self._steady = True
        observed = replace(self._seen, proofs=dict(self.proofs), results=results, offers=self._around.offers)
        decision, todo, refused = self._decide(desired, observed, set(self._background))
        if all(isinstance(action, actions.Look) for action in todo):
            await self._act(decision, todo)  # Looking needs no stored intent, so it need not wait for the disk.
            todo = []
        if not self._unsaved and not await self._store(decision.record, [*decision.notes], [*decision.replies], before):
            # Decide again, now knowing that no intent can be recorded.
            decision, todo, refused = self._decide(desired, observed, {*self._background, *self._results})
        if self._unsaved:
            self._unsaved.notes = [*self._unsaved.notes, *decision.notes][-100:]
            self._unsaved.replies += decision.replies
        self.record, self._busy = decision.record, decision.busy
        self._steady &= self.record is before and not (decision.busy or self.record.waiting)
        self._requests = self._requests[len(desired.requests) :]
        self.proofs = {each.id: self.proofs[each.id] for each in self.record.live_launches() if each.id in self.proofs}
        self._around.decided(self, before, decision.offer, [*decision.notes])
        self._schedule(decision.wake)
        self._results |= refused
        self._woken |= bool(refused)
        return decision, todo

    def _observe(self) -> Observed:
        return host.observe(self._around.home, self.record, self.desired.target, self._ending)

    def _ending(self, process: ProcessId) -> str | None:
        return self._around.exits.ending(process, self.wake)

    def _decide(
        self, desired: Desired, observed: Observed, running: set[str]
    ) -> tuple[Decision, list[Action], dict[str, Result]]:
        now = self._around.clock.now()
        observed = replace(observed, unwritable=self._unsaved.error) if self._unsaved else observed
        decision = diff.diff(desired, self.record, observed, now)
        new = [action for action in decision.actions if action.key not in running]
        ledger, todo, refused = ceilings.admit(decision.record.ledger, new, now.time)
        record = decision.record if ledger is decision.record.ledger else replace(decision.record, ledger=ledger)
        told = (Note(action.kind, action.reason) for action in todo if not isinstance(action, actions.Look))
        return replace(decision, record=record, notes=(*decision.notes, *told)), todo, refused

    async def _store(
        self, record: Record, notes: list[Note], replies: list[Reply], stored: Record | None = None
    ) -> bool:
        earlier = self._unsaved or _Unsaved("")
        if record is stored and not (notes or replies):
            return True
        try:
            await self._around.save(record, earlier.notes + notes, earlier.replies + replies)
        except Refusal as refusal:
            self._unsaved = replace(earlier, error=str(refusal))
            return False
        self._unsaved = None
        return True

    def _schedule(self, wake: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._wake_at, self._timer = wake, None
        if wake is not None:
            self._timer = asyncio.get_running_loop().call_later(
                wake - self._around.clock.time(), lambda: self.wake(routine=True)
            )

    async def _act(self, decision: Decision, todo: list[Action]) -> None:
        for key in self._background.keys() - {action.key for action in decision.actions}:
            task = self._background.pop(key)
            task.cancel()
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)
        for action in todo:
            if not action.background:
                await self._perform(action)
        for action in todo:
            if action.background:
                self._background[action.key] = asyncio.create_task(self._perform(action))

    async def _perform(self, action: Action) -> None:
        try:
            result = await self._around.perform(self.record.name, action)
        except Exception as error:
            if not isinstance(error, Refusal | OSError):
                log.exception("%s: `%s` failed", self.record.name, action.kind)
            result = Result(describe(error))
        if self._background.get(action.key) is asyncio.current_task():
            del self._background[action.key]
        if isinstance(action, actions.Challenge):
            now, proof = self._around.clock.time(), result.value
            unasked = Proof(action.via, now, now, "refused", f"it could not be challenged: {result.error}")
            self.proofs[action.launch.id] = proof if isinstance(proof, Proof) else unasked
        else:
            self._results[action.key] = result
        self.wake(routine=isinstance(action, actions.Challenge))
