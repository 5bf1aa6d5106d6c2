"""The gate that every action passes. `diff` plans within the ceilings; this holds even if it did not."""

from collections.abc import Iterable

from reconciler.model.actions import Action
from reconciler.model.facts import Result
from reconciler.model.ledger import Ledger


def admit(ledger: Ledger, actions: Iterable[Action], now: float) -> tuple[Ledger, list[Action], dict[str, Result]]:
    """The charged ledger, to be stored before anything is done; the actions that may go; and the refusals."""
    admitted, refused = [], {}
    for action in actions:
        if action.budget and ledger.reopens(action.budget) > now:
            refused[action.key] = Result(f"the ceiling on {action.budget} is reached")
            continue
        admitted.append(action)
        ledger = ledger.charge(action.budget, now) if action.budget else ledger
    return ledger, admitted, refused
