"""Incidents follow from the record, so each opens once and closes once. No decision reads them."""

from reconciler.diff.draft import Draft
from reconciler.model import ledger
from reconciler.model.ledger import Budget

STUCK = 8
"""A step that has failed this often in a row has been failing for about two minutes."""


def review(draft: Draft) -> None:
    before, now = draft.record.incidents, _conditions(draft)
    if before.keys() == now.keys():
        return
    for kind in sorted(now.keys() - before.keys()):
        draft.note("incident-opened", f"{kind}: {now[kind]}")
    for kind in sorted(before.keys() - now.keys()):
        draft.note("incident-closed", kind)
    draft.update(incidents=now)


def _conditions(draft: Draft) -> dict[str, str]:
    record, name, found = draft.record, draft.record.name, {}
    if record.hold:
        found["operator-required"] = f"run `reconcile resolve {name} --restore` or `--redeploy`"
    if record.restart and record.restart.overdue:
        found["restart-overdue"] = f"see `reconcile logs {name}`; `restart` or `up` replaces the launch"
    for kind, budget in (("crash-loop", Budget.RESTART), ("gateway-loop", Budget.GATEWAY)):
        times = record.ledger[budget].times
        looping = len(times) >= ledger.CRASH_LOOP and not record.withdrawn
        if looping and not draft.due(times[-ledger.CRASH_LOOP] + ledger.WINDOW):
            found[kind] = f"{ledger.CRASH_LOOP} or more {budget} within an hour; see `reconcile events {name}`"
    if stuck := [failure for failure in draft.retries().values() if failure.count >= STUCK]:
        found["step-failing"] = stuck[0].message
    return found
