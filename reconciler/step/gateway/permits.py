"""The reloads that targets have paid a gateway for."""

from collections.abc import Collection
from dataclasses import dataclass

from reconciler.model import actions
from reconciler.model.facts import Result


@dataclass(frozen=True, eq=False)
class Permit:
    """A payment that has been charged to a target's ledger, and stored. It buys one reload."""

    target: str
    action: actions.Payment


Receipt = tuple[Permit, Result]


class Permits:
    """Each permit gets exactly one receipt: how its reload ended, or that it was not needed."""

    def __init__(self) -> None:
        self._unspent: list[Permit] = []
        self._being_spent: list[Permit] = []
        self._receipts: list[Receipt] = []

    @property
    def holders(self) -> list[str]:
        """The targets that have paid for a reload which has not begun."""
        return [permit.target for permit in self._unspent]

    def add(self, permit: Permit) -> None:
        self._unspent.append(permit)

    def spend(self, payers: Collection[str]) -> None:
        """Use these targets' permits for the reload that begins now."""
        self._being_spent = [permit for permit in self._unspent if permit.target in payers]
        self._unspent = [permit for permit in self._unspent if permit.target not in payers]

    def settle_spent(self, result: Result) -> None:
        self._receipts += [(permit, result) for permit in self._being_spent]
        self._being_spent = []

    def settle_unspent(self, result: Result) -> None:
        self._receipts += [(permit, result) for permit in self._unspent]
        self._unspent = []

    def take_receipts(self) -> list[Receipt]:
        receipts, self._receipts = self._receipts, []
        return receipts
