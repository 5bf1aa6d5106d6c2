"""The steps of the gateways. The loop, the dry run and the simulator all take them the same way:

    gateways.declare(target, shares)        once the target's record is stored; returns those that need a step
    step = memory.step(now)                 observe, run `diff.gateway`, and do the quick actions
    ...store `memory.ledger`, then begin `step.begin`; wake `step.answered`; hand out `step.receipts`...
    memory.finish(action, result, time)     as each one ends; then take another step

A target's own step reads `gateways.statuses(target)`. Its `Reload` and `Withdraw` actions are performed by
`memory.pay`, and their results are the receipts.

No module here does I/O itself. What observes, and what does the quick actions, is the caller's `GatewayHost`.

    memory    one gateway's step          names    the part of it that is done for each target
    answers   statuses and events         permits  the reloads that targets have paid for
"""

from collections.abc import Iterable, Mapping

from reconciler.model.gateway import BUDGETS
from reconciler.model.ledger import UNSPENT, Ledger
from reconciler.model.record import Record
from reconciler.model.routes import RouteStatus, Share
from reconciler.step.gateway.host import GatewayHost
from reconciler.step.gateway.memory import GatewayMemory


class Gateways:
    """Every gateway that a target has declared a share to."""

    def __init__(self, host: GatewayHost, stored: Mapping[str, Ledger], records: Iterable[Record]) -> None:
        """`stored` are the gateways' ledgers. If the store has none, they are made from the records."""
        self.memories: dict[str, GatewayMemory] = {}
        """By `Listener.key`."""
        self._host = host
        self._ledgers = stored or _ledgers_from(records)
        self._keys: dict[str, tuple[str, ...]] = {}
        """By target, the gateways that it has a share of."""

    def declare(self, target: str, shares: Mapping[str, Share], *, end_backoffs: bool) -> list[GatewayMemory]:
        """Hand a target's shares to its gateways, and return those that now need a step."""
        touched = []
        for key in dict.fromkeys((*shares, *self._keys.get(target, ()))):
            if key not in self.memories:
                self.memories[key] = GatewayMemory(key, self._host, self._ledgers.get(key, UNSPENT))
            memory = self.memories[key]
            changed = memory.declare(target, shares.get(key))
            if end_backoffs:
                memory.end_backoffs(target)
            if changed or end_backoffs:
                touched.append(memory)
        self._keys[target] = tuple(shares)
        return touched

    def statuses(self, target: str) -> dict[str, RouteStatus]:
        """Return the answers that the target has, by `Listener.key`."""
        answers = {key: self.memories[key].status_of(target) for key in self._keys.get(target, ())}
        return {key: status for key, status in answers.items() if status}


def _ledgers_from(records: Iterable[Record]) -> dict[str, Ledger]:
    """Return a ledger for each gateway, with the counts of its busiest target.

    A target keeps count of what its gateways spend for it. In an older store, or after a lost one, that is all
    that is known.
    """
    ledgers: dict[str, Ledger] = {}
    for record in records:
        for budget in BUDGETS:
            meter = record.accounting.ledger[budget]
            for listener in record.routing.listeners:
                known = ledgers.get(listener.key, UNSPENT)
                if len(meter.times) > len(known[budget].times):
                    ledgers[listener.key] = Ledger({**known.meters, budget: meter})
    return ledgers
