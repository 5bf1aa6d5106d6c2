"""Drains and stops launches that have left service, and prunes releases that nothing needs."""

from dataclasses import replace

from reconciler.diff import leases
from reconciler.diff.draft import Draft
from reconciler.model import actions
from reconciler.model.record import Build, Retiring

KILL_AFTER = 10.0
MOST_DRAINING = 16
MOST_RETIRING = 32
"""Past these, the oldest lose their drain, and then their time to exit."""


def retire(draft: Draft) -> None:
    retiring = draft.record.retiring
    for index, each in enumerate(retiring):
        after = _retire_one(draft, each, newer=len(retiring) - index - 1)
        if after is not each:
            draft.update(retiring=retiring[:index] + ((after,) if after else ()) + retiring[index + 1 :])
            return


def prune(draft: Draft) -> None:
    record = draft.record
    if draft.observed.unwritable:
        return  # The stored record may still need what this one does not.
    plans = (*record.history, *([record.admitted.plan] if record.admitted else ()))
    needed = {plan.release for plan in plans} | {launch.release for launch in record.launches()}
    if isinstance(record.deploy, Build):
        needed.add(record.deploy.id)
    for release, workload in record.releases.items():
        if release not in needed and draft.achieve(actions.Prune(release, workload, reason="nothing needs it")):
            draft.update(releases={key: kept for key, kept in record.releases.items() if key != release})
            return


def _retire_one(draft: Draft, retiring: Retiring, *, newer: int) -> Retiring | None:
    launch = retiring.launch
    if retiring.gone:
        return None if leases.revoke(draft, launch) else retiring
    process = draft.observed.processes.get(launch.id)
    alive = process is not None and process.alive
    if retiring.kill_at is None:
        draining = alive and newer < MOST_DRAINING and not draft.due(retiring.drain_until)
        if draining and not draft.result(actions.AwaitIdle(launch, reason="it has left the route")):
            draft.wait("the old launch's connections to end", retiring.drain_until)
            return retiring
        return replace(retiring, kill_at=draft.now + (KILL_AFTER if alive else 0))
    grace = max(retiring.kill_at - draft.now, 0) if newer < MOST_RETIRING else 0
    if draft.achieve(actions.Stop(launch, grace, reason=f"launch {launch.serial} has left service")):
        return replace(retiring, gone=True)
    return retiring
