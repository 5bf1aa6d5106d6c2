"""Keeps the lease file equal to the lease that the record grants."""

from dataclasses import replace

from reconciler.diff.draft import Draft
from reconciler.model import actions
from reconciler.model.facts import LeaseFile, Proof, StateDirectory
from reconciler.model.record import Launch, Lease, Release


def issue(draft: Draft, launch: Launch, warming: Proof) -> Launch:
    """The launch with the target's next lease."""
    draft.update(lease_epoch=draft.record.lease_epoch + 1)
    return replace(launch, lease=Lease(warming.digest or "", draft.record.lease_epoch, draft.clock.wall_ms))


def keep(draft: Draft, launch: Launch, release: Release) -> bool:
    """Whether the launch's lease is on disk. Another holder's lease is reported and left alone."""
    found = draft.observed.leases.get(launch.workload.lease_path)
    if launch.lease is None or found == LeaseFile(launch.id, launch.lease.warming, launch.lease.epoch):
        return True
    if found and found.holder != launch.id:
        draft.wait(await_removal(draft, launch, found), blocked=True)
    elif not draft.observed.unwritable:
        draft.ensure(actions.Grant(launch, release, reason=f"the lease of epoch {launch.lease.epoch} is not on disk"))
    return False


def await_removal(draft: Draft, launch: Launch, found: LeaseFile) -> str:
    """Say what a launch waits for whose lease file names another. That is revoked only if it is surely obsolete.

    It is, if its holder was this target's last writer and has left no trace, as when a record was lost.
    """
    state = draft.observed.states.get(launch.workload.state_root, StateDirectory())
    ours = state.writer and (state.writer.target, state.writer.launch) == (draft.record.name, found.holder)
    if ours and not state.in_use and all(known.id != found.holder for known in draft.record.launches()):
        draft.ensure(actions.Revoke(replace(launch, id=found.holder), reason="its holder is long gone"))
    return f"the removal of a lease that no known launch holds ({found.holder})"


def revoke(draft: Draft, launch: Launch) -> bool:
    """Whether a stopped launch is rid of its lease."""
    found = draft.observed.leases.get(launch.workload.lease_path) if launch.writer else None
    if found and found.holder == launch.id:
        draft.ensure(actions.Revoke(launch, reason="its holder has stopped"))
        return False
    return True
