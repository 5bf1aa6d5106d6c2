"""Makes a record true again, when the store was lost, old or damaged, or the home is a copy."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from reconciler.model.facts import LeaseFile
from reconciler.model.record import Build, Hold, Launch, Record, Retiring, Rollout, Stopped
from reconciler.model.target import Target

UNVERIFIED = "unverified"
"""Stands for a writer that nothing names, so that a missing writer file is not taken for a harmless one."""


def salvage(name: str, cause: str, launches: Sequence[Launch], leases: Iterable[LeaseFile], now: float) -> Record:
    """A stand-in for an unreadable record. It stops these launches, and waits for an operator."""
    return replace(with_strays(Record(name), launches, (), leases, now), hold=Hold(cause))


def with_strays(
    record: Record, strays: Sequence[Launch], alive: Collection[str], leases: Iterable[LeaseFile], now: float
) -> Record:
    """The record, with the launches that are on disk and that it does not know.

    They are stopped, except for a live writer with nothing in its place: that may be the only release which
    can read the state, so it is left running for an operator. No serial or epoch of theirs is repeated.
    """
    record = _without_transactions(record, now)
    serving = record.running is not None and record.running.launch.id in alive
    writers = [launch for launch in strays if launch.writer]
    held = next((launch for launch in reversed(writers) if launch.id in alive and not serving), None)
    stopped = [launch for launch in strays if launch is not held]
    if held:
        stopped += [record.hold.candidate] if record.hold and record.hold.candidate else []
        ways = "`--restore` starts the admitted release on that state; " if record.admitted else ""
        cause = (
            f"The store is older than launch {held.serial}, which is running and may have written the state. "
            f"Run `reconcile resolve {record.name}`: {ways}`--redeploy` deploys the binding."
        )
        record = replace(record, hold=Hold(cause, held))
    return replace(
        record,
        retiring=(*record.retiring, *(Retiring(launch, now, now) for launch in stopped)),
        releases={launch.directory_id: launch.workload for launch in strays} | record.releases,
        serial=max([record.serial, *(launch.serial for launch in strays)]),
        lease_epoch=max([record.lease_epoch, *(lease.epoch for lease in leases)]),
        known_writer=record.known_writer or (UNVERIFIED if writers and not serving else None),
    )


def transplant(
    record: Record, now: float, *, alive: Collection[str], beside_original: bool, shares: bool = False
) -> Record:
    """The record for a home that was copied or restored: the same releases and wishes, with nothing running.

    `alive` names launches that outlived their home, and are to be stopped. Beside its original, a copy
    owns no process and prunes no release outside itself, and a target that shares files with it is down.
    `shares` says that it does so in a way that its binding does not show, as through a symlink.
    """
    retiring = tuple(Retiring(launch, now, now) for launch in record.launches() if launch.id in alive)
    record = _without_transactions(record, now)
    life = Stopped(now, "its home was copied or restored", free=True, parked=True, cold=True)
    shared = beside_original and (shares or any(map(_shares_files, record.targets())))
    was_down: Literal["down"] | None = "down" if record.stop in ("down", "shared") else None
    outside = {key for key, workload in record.releases.items() if beside_original and workload.release_root}
    return replace(
        record,
        admitted=replace(record.admitted, life=life) if record.admitted else None,
        hold=Hold(record.hold.cause) if record.hold else None,
        stop="shared" if shared else was_down,
        retiring=retiring,
        listeners=(),
        releases={key: workload for key, workload in record.releases.items() if key not in outside},
        retries={},
        waiting=None,
    )


def _shares_files(target: Target) -> bool:
    """Whether a second home that ran this target would write to the same files as the first."""
    workload = target.workload
    in_host_nginx = any(listener.host_nginx for listener in target.listeners)
    return bool(workload.state_root or workload.lease_path or workload.sandbox.read_write_paths or in_host_nginx)


def _without_transactions(record: Record, now: float) -> Record:
    """Drop what was under way, and whoever was waiting for it. A binding that was being deployed is tried again."""
    deploying = isinstance(record.deploy, Build | Rollout) and record.deploy.kind == "deploy"
    return replace(
        record,
        deploy=None,
        restart=None,
        order=None,
        awaiting={},
        tried=None if deploying else record.tried,
        retiring=(*record.retiring, *(Retiring(rollout.launch, now, now) for rollout in record.rollouts)),
    )
