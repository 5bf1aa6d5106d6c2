"""When a needed action may begin.

A *lane* is a line of work that has one action at a time: nginx, the firewall, or one target's names.
Lanes never wait for each other, so a stalled nginx or ufw holds up no selector.
"""

from dataclasses import dataclass

from reconciler.model.events import EventKind
from reconciler.model.gateway import GatewayAction
from reconciler.model.ledger import UNSPENT, Ledger, retry_time
from reconciler.model.routes import AwaitsBudget, Failing, Pending, RouteState


@dataclass(frozen=True, kw_only=True)
class Setback:
    """The latest of `count` failures in a row."""

    kind: EventKind
    message: str
    at: float
    count: int


@dataclass(frozen=True, kw_only=True)
class Lane:
    began: float | None = None
    """When the action began that is under way, if one is."""
    setback: Setback | None = None

    def after_failure(self, action: GatewayAction, message: str, now: float) -> "Lane":
        """Return the lane with one more failure counted, and nothing under way."""
        earlier = self.setback.count if self.setback and self.setback.kind == action.kind else 0
        return Lane(setback=Setback(kind=action.kind, message=message, at=now, count=earlier + 1))


IDLE = Lane()


@dataclass(frozen=True)
class Standing:
    """How one lane stands, and the action to begin in it now, if any."""

    state: RouteState
    action: GatewayAction | None = None

    @property
    def wake(self) -> float | None:
        """When to decide again, if only time is lacking."""
        if isinstance(self.state, Failing):
            return self.state.retry_at
        return self.state.until if isinstance(self.state, AwaitsBudget) else None


def attempt(action: GatewayAction, lane: Lane, now: float, used: Ledger = UNSPENT) -> Standing:
    """Begin the action, unless its budget or the backoff after its last failure says to wait.

    `used` is needed only for an action that has a budget.
    """
    setback = lane.setback if lane.setback and lane.setback.kind == action.kind else None
    due = used.due(action.budget) if action.budget else now
    if setback is None:
        if action.budget and due > now:
            return Standing(AwaitsBudget(budget=action.budget, reason=action.reason, until=due))
        return Standing(Pending(), action)
    budget = action.budget if due > now else None
    retry_at = due if budget else retry_time(setback.at, setback.count)
    if retry_at > now:
        return Standing(
            Failing(kind=action.kind, message=setback.message, at=setback.at, retry_at=retry_at, budget=budget)
        )
    return Standing(Pending(), action)
