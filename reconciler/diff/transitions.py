"""How transactions begin and end, and how launches leave service."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from reconciler import wording
from reconciler.diff.draft import Draft
from reconciler.model import advice
from reconciler.model.ledger import STREAK_RESET, Budget
from reconciler.model.phases import Phase
from reconciler.model.record import (
    Build,
    DeployKind,
    Failure,
    Generation,
    Hold,
    Inquest,
    Launch,
    Order,
    Record,
    Release,
    Retiring,
    Rollout,
    Running,
    Started,
    Stopped,
    Timer,
)
from reconciler.model.target import Target
from reconciler.wording import short

MAX_CAUSE = 2048
FENCE_MARGIN = 15.0
"""For a kill to take effect, the lease to be revoked and the state to be fingerprinted."""


def timer(draft: Draft, target: Target, phase: Phase) -> Timer:
    """A phase's timer. Fencing's also allows for the drain and the stop of the launches that it waits for."""
    deadline = draft.now + target.deadline(phase)
    if phase is Phase.FENCING:
        deadline = max([deadline, *(end + FENCE_MARGIN for end in _latest_stops(draft, target))])
    return Timer(phase, draft.now, deadline)


def must_precede(launch: Launch, target: Target) -> bool:
    """Whether the launch has to be gone before one of the target may take over."""
    return target.stateful or launch.writer


def put(draft: Draft, transaction: Build | Rollout) -> None:
    draft.update(**{_slot(transaction): transaction})


def begin_build(draft: Draft, order: Order, target: Target) -> None:
    sealing = timer(draft, target, Phase.SEALING)
    paused = replace(sealing, paused_at=draft.now) if draft.brake("deployment") else sealing
    build = Build(order.kind, _mint(draft), paused, order.requests, target)
    put(draft, replace(build, if_changed=order.if_changed, superseded=order.superseded))
    draft.note("deploy", "looking for changes" if order.if_changed else "deploying the binding")


def begin_rollout(
    draft: Draft,
    kind: DeployKind | Literal["continuity"],
    release: Release,
    requests: tuple[int, ...] = (),
    *,
    free: bool = False,
    remarks: tuple[str, ...] = (),
) -> None:
    target, wanted = release.target, draft.record.wanted
    launch = Launch(_mint(draft), draft.record.serial, release.directory_id, target.stateful, target.workload)
    overrides = wanted.digest if wanted and kind == "rollback" else None
    sealing = timer(draft, target, Phase.SEALING)
    put(draft, Rollout(kind, sealing, requests, release, launch, free, overrides=overrides, remarks=remarks))
    for remark in remarks:
        draft.note("remark", remark)


def commit(draft: Draft, rollout: Rollout, started: Started) -> None:
    record, release = draft.record, rollout.release
    if record.running and record.admitted:
        demote(draft, "replaced", free=True, drain=record.admitted.release.target.drain_seconds)
    earlier = record.history if rollout.kind == "rollback" else record.kept_releases()
    ledger = replace(draft.record.ledger, undo_reserved=False)
    if record.admitted and record.admitted.release.id != release.id:
        ledger = ledger.forgive(Budget.RESTART)
    draft.update(
        admitted=Generation(release, started, Running(rollout.launch, draft.now)),
        history=tuple(kept for kept in earlier if kept.id != release.id)[: rollout.target.retain_releases - 1],
        rolled_back_from=_left_files(record, rollout),
        tried=rollout.overrides or record.tried,
        ledger=ledger,
        **{_slot(rollout): None},
    )
    if rollout.kind not in ("continuity", "relaunch"):
        draft.update(failure=None, hold=None)
    message = _serving(release, started)
    draft.note("admitted", message)
    draft.reply(rollout.requests, "\n".join((f"{record.name} is {message}", *rollout.remarks)), ok=True)
    answer_awaiting(draft, "restart", f"{record.name} is {message}", ok=True)


def end_unchanged(draft: Draft, build: Build) -> None:
    """End a deploy whose release is the one that runs."""
    record = draft.record
    draft.update(deploy=None, failure=None, rolled_back_from=())
    if record.admitted:
        message = _serving(record.admitted.release, record.admitted.started)
        draft.note("unchanged", f"still {message}")
        draft.reply(build.requests, f"{record.name} is unchanged, and still {message}", ok=True)


def abort(draft: Draft, transaction: Build | Rollout, cause: str, *, blame: bool = True) -> None:
    """End a transaction, retiring its own launch and no other. Without `blame` it is no failure."""
    record, phase = draft.record, transaction.timer.phase
    draft.update(**{_slot(transaction): None})
    what = "restart" if transaction.kind == "continuity" else transaction.kind
    failure = f"the {what} {'failed' if blame else 'ended'} in {phase}: {wording.abridged(cause, MAX_CAUSE)}"
    if isinstance(transaction, Rollout):
        failure += output(draft, transaction.launch) if blame else ""
        if blame and transaction.launch.lease and not adopted(draft, transaction):
            failure = f"lease-not-adopted: {failure}"
        if transaction.fingerprint is not None and _endangers_state(draft, transaction):
            _abort_writer(draft, transaction, transaction.fingerprint, failure)
            return
        drain = transaction.target.drain_seconds if transaction.reached(Phase.ROUTING) else None
        retire(draft, transaction.launch, transaction.target, drain=drain)
    requests = waiting_for(transaction)
    if transaction.kind == "continuity" and record.admitted:
        draft.update(admitted=replace(record.admitted, life=Stopped(draft.now, failure, free=not blame)))
        draft.note("failed" if blame else "aborted", failure)
        if blame:
            answer_awaiting(draft, "restart", f"{record.name}: {failure}", ok=False)
    elif blame:
        fail_deploy(draft, requests, failure)
    else:
        draft.note("aborted", failure)
        draft.reply(requests, f"{record.name}: {failure}", ok=False)
        if transaction.kind == "deploy":
            draft.update(tried=None)  # Its binding has not had its chance.


def waiting_for(deploy: Build | Rollout | Order) -> tuple[int, ...]:
    """Every request whose answer depends on this deploy."""
    superseded = () if isinstance(deploy, Rollout) else deploy.superseded
    return deploy.requests + tuple(request for earlier in superseded for request in earlier.requests)


def fail_deploy(draft: Draft, requests: tuple[int, ...], failure: str) -> None:
    record = draft.record
    if record.hold:
        outlook = way_out(record.name)
    elif record.admitted:
        outlook = f"The admitted release stays. Change the binding, or run `reconcile up {record.name}`."
    else:
        outlook = f"It will be tried again; `reconcile up {record.name}` does so now."
    message = f"{failure}\n{outlook}"
    draft.update(failure=Failure(message, draft.now, record.failure.count + 1 if record.failure else 1))
    draft.note("failed", message)
    draft.reply(requests, f"{record.name}: {message}", ok=False)


def way_out(name: str) -> str:
    return (
        f"The state may have been written, so nothing starts by itself. `reconcile resolve {name}"
        " --restore` starts the admitted release on it; `--redeploy` deploys the binding again."
    )


def demote(draft: Draft, cause: str, *, free: bool, drain: float | None, cold: bool = False) -> None:
    """Take the running launch out of service, with `drain` seconds for its connections. Its release stays."""
    admitted, running = draft.record.admitted, draft.record.running
    if admitted and running:
        life = Stopped(draft.now, cause, free=free, parked=draft.record.withdrawn, cold=cold)
        draft.update(admitted=replace(admitted, life=life))
        retire(draft, running.launch, admitted.release.target, drain=drain)
        if draft.now - running.since >= STREAK_RESET:
            draft.update(ledger=draft.record.ledger.forgive(Budget.RESTART))


def stop_held_candidate(draft: Draft) -> None:
    hold = draft.record.hold
    if hold and hold.candidate:
        retiring = Retiring(hold.candidate, draft.now, draft.now)
        draft.update(hold=Hold(hold.cause), retiring=(*draft.record.retiring, retiring))


def retire(draft: Draft, launch: Launch, target: Target, *, drain: float | None) -> None:
    """Have the launch stopped. `drain` is None for one that has had no traffic, or is dead."""
    retiring = Retiring(launch, draft.now, draft.now)
    if drain is not None and target.route:
        retiring = replace(retiring, drain_until=draft.now + drain, listener=target.route.listener)
    draft.update(retiring=(*draft.record.retiring, retiring))


def answer_awaiting(draft: Draft, what: Literal["stop", "restart"], message: str, *, ok: bool) -> None:
    awaiting = draft.record.awaiting
    draft.reply(tuple(request for request in awaiting if awaiting[request] == what), message, ok=ok)
    draft.update(awaiting={request: other for request, other in awaiting.items() if other != what})


def output(draft: Draft, launch: Launch) -> str:
    process = draft.observed.processes.get(launch.id)
    lines = process.output.splitlines() if process else []
    if not (process and lines):
        return ""
    fix = advice.for_output(process.output, launch.workload)
    return "\nThe app's output ends with:" + "".join(f"\n  {line}" for line in lines) + (f"\n{fix}" if fix else "")


def adopted(draft: Draft, rollout: Rollout) -> bool:
    """Whether the candidate was ever seen to name its lease, if only in an answer not yet acted on."""
    latest = draft.observed.proofs.get(rollout.launch.id)
    return rollout.adopted or (latest is not None and latest.adopted)


def _abort_writer(draft: Draft, rollout: Rollout, fingerprint: str, failure: str) -> None:
    if adopted(draft, rollout):
        draft.update(hold=Hold(failure, rollout.launch))
        fail_deploy(draft, rollout.requests, failure)
        return
    drain = rollout.target.handover_drain_seconds if rollout.reached(Phase.ROUTING) else None
    retire(draft, rollout.launch, rollout.target, drain=drain)
    fencing = timer(draft, rollout.target, Phase.FENCING)
    draft.update(deploy=Inquest(fencing, rollout.requests, rollout.target, rollout.launch.id, fingerprint, failure))


def _endangers_state(draft: Draft, rollout: Rollout) -> bool:
    """Whether the admitted release could come back to state that another release wrote."""
    admitted = draft.record.admitted
    return bool(admitted and admitted.release.target.state and admitted.release.id != rollout.release.id)


def _latest_stops(draft: Draft, target: Target) -> Iterator[float]:
    """When each launch that has to go before the target's next will be killed, at the latest."""
    admitted, running = draft.record.admitted, draft.record.running
    if admitted and running and must_precede(running.launch, target):
        yield draft.now + admitted.release.target.handover_drain_seconds + running.launch.workload.stop_seconds
    for retiring in draft.record.retiring:
        if must_precede(retiring.launch, target):
            yield retiring.kill_at or max(retiring.drain_until, draft.now) + retiring.launch.workload.stop_seconds


def _left_files(record: Record, rollout: Rollout) -> tuple[str, ...]:
    """What `Record.rolled_back_from` becomes when this rollout is admitted."""
    left, admitted = record.rolled_back_from, record.admitted
    if admitted is None or rollout.kind in ("continuity", "relaunch"):
        return left
    if rollout.kind == "rollback":
        return (*left, admitted.release.files)
    release = rollout.release
    same_files = (
        release.files == admitted.release.files
        if release.target.build
        else release.directory_id == admitted.release.directory_id
    )
    return left if same_files and not rollout.requests and release.files not in left else ()


def _serving(release: Release, started: Started) -> str:
    where = f" at {release.target.route.url}" if release.target.route else ""
    return f"serving release {short(release.id)}{where} ({started.handle.label})"


def _slot(transaction: Build | Rollout) -> str:
    return "restart" if transaction.kind == "continuity" else "deploy"


def _mint(draft: Draft) -> str:
    """A new id. The serial makes it unique in this record, and the clock among all records."""
    draft.update(serial=draft.record.serial + 1)
    seed = f"{draft.record.name} {draft.record.serial} {draft.clock}"
    return "sha256-" + hashlib.sha256(seed.encode()).hexdigest()
