"""One target's passes: observe, decide, store, act."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from reconciler import diff
from reconciler.actuate import ceilings
from reconciler.errors import describe
from reconciler.home import Home
from reconciler.linux.clock import Clock
from reconciler.linux.exits import Exits
from reconciler.linux.processes import ProcessId
from reconciler.loop.action_runner import ActionRunner
from reconciler.loop.journal import PendingWrites
from reconciler.model import actions
from reconciler.model.actions import Action, Decision, Note, Reply
from reconciler.model.facts import Desired, Observed, Offer, Proof, Request, Result
from reconciler.model.record import Record
from reconciler.observed import host

log = logging.getLogger(__name__)


class Surroundings(Protocol):
    home: Home
    clock: Clock
    exits: Exits
    turns: asyncio.Semaphore
    newcomers: asyncio.Lock

    @property
    def offers(self) -> Mapping[str, Offer]: ...

    async def perform(self, target: str, action: Action) -> Result: ...

    async def save(self, record: Record, notes: Sequence[Note], replies: Sequence[Reply]) -> None: ...

    def decided(self, worker: "Worker", before: Record, decision: Decision) -> None: ...

    def rested(self) -> None: ...


class _Step(NamedTuple):
    """A decision whose new actions have been to the ceilings, and are charged in its record."""

    decision: Decision
    admitted: list[Action]
    refused: dict[str, Result]


class Worker:
    def __init__(self, around: Surroundings, record: Record) -> None:
        self.record = record
        self.desired = Desired("absent")
        self.proofs: dict[str, Proof] = {}
        self.trouble: str | None = None
        self.runner = ActionRunner(record.name, around.perform, self._take_result)
        self._around = around
        self._journal = PendingWrites(around.save)
        self._requests: list[Request] = []
        self._results: dict[str, Result] = {}
        self._last: Decision | None = None
        self._seen: Observed | None = None
        """The host as the last pass saw it, until anything suggests that it has changed."""
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._woken = self._closed = False

    @property
    def busy(self) -> bool:
        return self._task is not None or self.runner.stalled or bool(self._last and self._last.busy)

    def wake(self) -> None:
        self._seen = None
        self._queue_pass()

    def request(self, request: Request) -> None:
        self._requests.append(request)
        self.wake()

    def scan(self, now: float, gateway_facts: host.GatewayFactsByKey) -> None:
        """Wake if anything differs from what the last pass saw, or if its timer is late, as after a suspend."""
        late = self._last and self._last.wake is not None and self._last.wake <= now
        try:
            if self._task is None and (late or self.trouble or self._observe(gateway_facts) != self._seen):
                self.wake()
        except Exception:
            self.wake()  # The pass meets the same fault, and reports it.

    async def close(self) -> None:
        self._closed = True
        self._schedule(None)
        if self._task:
            self._task.cancel()
        await asyncio.gather(self.runner.close(), *filter(None, [self._task]), return_exceptions=True)

    def _queue_pass(self) -> None:
        self._woken = True
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(self._run())

    def _wake_routinely(self) -> None:
        """A challenge at rest says nothing about the host, which the scan and the pidfds watch."""
        if self._last is None or self._last.busy or self.record.waiting:
            self._seen = None
        self._queue_pass()

    async def _run(self) -> None:
        try:
            while self._woken:
                queue = self._around.newcomers if self._is_newcomer() else contextlib.nullcontext()
                async with queue, self._around.turns:
                    self._woken = False
                    step = await self._pass()
                self.runner.keep_only(step.decision.actions)
                await self.runner.begin(step.admitted)
                self.trouble = self._journal.error and f"its record cannot be stored: {self._journal.error}"
        except Exception as error:
            # One target's fault must not reach the others. The next scan tries again.
            if self.trouble is None:
                log.exception("%s: the pass failed", self.record.name)
            self.trouble, self._last = f"its last pass failed: {describe(error)}", None
        finally:
            self._task = None
        self._around.rested()

    def _is_newcomer(self) -> bool:
        """Passes that may begin something queue one at a time, so that under load what has begun ends first."""
        record, asked = self.record, self.desired.target
        at_rest = self._last and record.running and not self._requests and asked in (None, record.wanted)
        return not (at_rest or record.deploy or record.restart or record.retiring)

    async def _pass(self) -> _Step:
        journal, before = self._journal, self.record
        if journal.error:
            await journal.write(before)
        desired = replace(self.desired, requests=tuple(self._requests)) if self._requests else self.desired
        self._seen = self._seen or self._observe({})
        observed = replace(self._seen, proofs=dict(self.proofs), results=self._results, offers=self._around.offers)
        self._results = {}
        step = self._decide(desired, observed)
        decision = step.decision
        if not journal.error and (decision.record is not before or decision.notes or decision.replies):
            await journal.write(decision.record, decision.notes, decision.replies)
            if journal.error:  # Nothing new may begin after all, as its intent cannot be stored.
                step = self._decide(desired, observed)
        if journal.error:
            journal.postpone(step.decision)
        del self._requests[: len(desired.requests)]
        self._adopt(step)
        self._around.decided(self, before, step.decision)
        return step

    def _observe(self, gateway_facts: host.GatewayFactsByKey) -> Observed:
        return host.observe(self._around.home, self.record, self.desired.target, gateway_facts, self._ending)

    def _ending(self, process: ProcessId) -> str | None:
        return self._around.exits.ending(process, self.wake)

    def _decide(self, desired: Desired, observed: Observed) -> _Step:
        now, running = self._around.clock.now(), {*self.runner.under_way, *self._results}
        observed = replace(observed, unwritable=self._journal.error, under_way=running)
        decision = diff.diff(desired, self.record, observed, now)
        new = [action for action in decision.actions if action.key not in running]
        ledger, admitted, refused = ceilings.admit(decision.record.ledger, new, now.time)
        if ledger is not decision.record.ledger:
            decision = replace(decision, record=replace(decision.record, ledger=ledger))
        if told := [Note(action.kind, action.reason) for action in admitted if not isinstance(action, actions.Probe)]:
            decision = replace(decision, notes=(*decision.notes, *told))
        return _Step(decision, admitted, refused)

    def _adopt(self, step: _Step) -> None:
        record = step.decision.record
        if record is not self.record:
            self._seen = None
            self.proofs = {each.id: self.proofs[each.id] for each in record.live_launches() if each.id in self.proofs}
        self.record, self._last = record, step.decision
        self._schedule(step.decision.wake)
        if step.refused:
            self._results |= step.refused
            self._queue_pass()

    def _schedule(self, wake: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if wake is not None:
            self._timer = asyncio.get_running_loop().call_later(wake - self._around.clock.time(), self._wake_routinely)

    def _take_result(self, action: Action, result: Result) -> None:
        if not isinstance(action, actions.Challenge):
            self._results[action.key] = result
            self.wake()
            return
        if isinstance(proof := result.value, Proof):
            self.proofs[action.launch.id] = proof
        else:
            now, why = self._around.clock.time(), f"it could not be challenged: {result.error}"
            self.proofs[action.launch.id] = Proof(action.via, now, now, "refused", why)
        self._wake_routinely()
