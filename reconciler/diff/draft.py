"""A decision in the making, and the few verbs that every rule is written in."""

from dataclasses import replace
from typing import Any

from reconciler.model import ledger
from reconciler.model.actions import Action, Decision, Note, Reply
from reconciler.model.facts import Desired, Now, Observed, Offer, Result
from reconciler.model.record import Brake, Failure, Record, Wait

FIRST_RETRY = 0.5
MAX_RETRY = 60.0


class Draft:
    def __init__(self, desired: Desired, record: Record, observed: Observed, now: Now) -> None:
        self.desired = desired
        self.record = record
        self.observed = observed
        self.clock = now
        self.now = now.time
        self.notes: list[Note] = []
        self.replies: list[Reply] = []
        self._results = dict(observed.results)
        self.begin_round()

    def begin_round(self) -> None:
        self.actions: list[Action] = []
        self._wakes: list[float] = []
        self._waits: list[Wait] = []
        self._asked: set[str] = set()
        self._working = False

    def update(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)

    def note(self, kind: str, message: str) -> None:
        self.notes.append(Note(kind, message))

    def reply(self, requests: tuple[int, ...], message: str, *, ok: bool) -> None:
        self.replies += [Reply(request, ok, message) for request in requests]

    def due(self, time: float) -> bool:
        """Whether `time` has come. If it has not, the target is woken then."""
        if self.now < time:
            self._wakes.append(time)
        return self.now >= time

    def wait(self, what: str, until: float | None = None, *, blocked: bool = False) -> None:
        self._waits.append(Wait(what, until, blocked))

    def brake(self, brake: Brake) -> str | None:
        """What halts deploys or restarts, if anything."""
        if self.observed.unwritable:
            return f"the store to be writable ({self.observed.unwritable})"
        reason = self.record.brakes.get(brake) or self.observed.brakes.get(brake)
        return f"the {brake} brake to be released ({reason})" if reason else None

    def ask(self, action: Action, *, routine: bool = False) -> None:
        self.actions.append(action)
        self._working |= not routine

    def reported(self, action: Action) -> bool:
        return action.key in self._results

    def result(self, action: Action) -> Result | None:
        """The action's result, once. Until there is one, the action is asked for."""
        result = self._results.pop(action.key, None)
        if result is None:
            self.ask(action)
        return result

    def achieve(self, action: Action) -> Result | None:
        """Like `result`, but a failure is tried again on a backoff and only success is returned."""
        failure = self.failure(action)
        if failure and not self.reported(action):
            again = failure.at + ledger.backoff(FIRST_RETRY, failure.count, MAX_RETRY)
            if not self.due(again):
                self.wait(f"the next try of `{action.kind}` ({failure.message})", again, blocked=True)
                return None
        return self.result(action)

    def ensure(self, action: Action) -> None:
        """Ask for an action whose effect is observed. Still needing it after its success is a failure."""
        if self.achieve(action):
            self._count_failure(action, "it had no effect")

    def failure(self, action: Action) -> Failure | None:
        """Why an action last failed, even if its budget keeps it from being asked for now."""
        self._asked.add(action.key)
        result = self._results.get(action.key)
        if result and result.error:
            del self._results[action.key]
            self._count_failure(action, result.error)
        return self.record.retries.get(action.key)

    def retries(self) -> dict[str, Failure]:
        """The failures of the actions that this round still needs."""
        return {key: failure for key, failure in self.record.retries.items() if key in self._asked}

    def decision(self, offer: Offer) -> Decision:
        retries = self.retries()
        waiting = self._waits[0] if self._waits else None
        if (retries, waiting) != (self.record.retries, self.record.waiting):
            self.update(retries=retries, waiting=waiting)
        busy = self._working or any(not wait.blocked for wait in self._waits)
        wake = min(self._wakes, default=None)
        return Decision(self.record, tuple(self.actions), wake, tuple(self.notes), tuple(self.replies), offer, busy)

    def _count_failure(self, action: Action, error: str) -> None:
        earlier = self.record.retries.get(action.key)
        if earlier is None:
            self.note("failed", f"`{action.kind}` failed: {error}")
        failure = Failure(error, self.now, earlier.count + 1 if earlier else 1)
        self.update(retries={**self.record.retries, action.key: failure})
