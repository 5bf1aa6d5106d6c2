from reconciler.model.actions import Prune
from reconciler.model.ledger import Budget, Ledger
from reconciler.model.target import Workload
from reconciler.step import ceilings


def spend(ledger, budget, now, times=1):
    asked = [Prune(str(number), Workload(), reason="", budget=budget) for number in range(times)]
    charged = ceilings.charge(ledger, asked, now)
    return charged.ledger, len(charged.allowed)


def test_the_gate_holds_whatever_is_asked_and_the_window_slides_one_slot_at_a_time():
    ledger, _ = spend(Ledger(), Budget.REPAIR, 0)
    ledger, admitted = spend(ledger, Budget.REPAIR, 100, times=50)
    assert admitted == 11
    assert spend(ledger, Budget.REPAIR, 3599, times=50)[1] == 0
    assert spend(ledger, Budget.REPAIR, 3600, times=50)[1] == 1
    assert spend(ledger, Budget.RESTART, 100, times=50)[1] == 30


def test_a_rollback_passes_a_full_ceiling_once_for_each_deploy():
    assert spend(Ledger(), Budget.UNDO, 0)[1] == 0
    ledger, admitted = spend(Ledger(), Budget.DEPLOY, 0, times=50)
    assert (admitted, spend(ledger, Budget.UNDO, 1, times=50)[1]) == (12, 12)
