"""How transactions begin and end, and how launches leave service."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from reconciler.diff.draft import Draft
from reconciler.model.facts import LeaseFile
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
    Plan,
    Record,
    Retiring,
    Rollout,
    Running,
    Started,
    Stopped,
    Timer,
)
from reconciler.model.target import Target
from reconciler.wording import short

LONGEST_CAUSE = 2048


def timer(draft: Draft, target: Target, phase: Phase) -> Timer:
    return Timer(phase, draft.now, draft.now + target.deadline(phase))


def put(draft: Draft, transaction: Build | Rollout) -> None:
    draft.update(**{_slot(transaction): transaction})


def begin_build(draft: Draft, order: Order, target: Target) -> None:
    sealing = timer(draft, target, Phase.SEALING)
    paused = replace(sealing, paused_at=draft.now) if draft.brake("deployment") else sealing
    put(draft, Build(order.kind, _mint(draft), paused, order.requests, target))
    draft.note("deploy", "deploying the binding")


def begin_rollout(
    draft: Draft,
    kind: DeployKind | Literal["continuity"],
    plan: Plan,
    requests: tuple[int, ...] = (),
    *,
    free: bool = False,
) -> None:
    target = plan.target
    launch = Launch(_mint(draft), draft.record.serial, plan.release, target.stateful, target.workload)
    put(draft, Rollout(kind, timer(draft, target, Phase.SEALING), requests, plan, launch, free))


def commit(draft: Draft, rollout: Rollout, started: Started) -> None:
    record = draft.record
    if record.running:
        demote(draft, "replaced", free=True, drain=True)
    history = record.history
    if rollout.kind == "rollback":
        history = history[1:]
    elif record.admitted and record.admitted.plan.id != rollout.plan.id:
        history = (record.admitted.plan, *history)
    draft.update(
        admitted=Generation(rollout.plan, started, Running(rollout.launch, draft.now)),
        history=history[: rollout.target.retain_releases - 1],
        ledger=replace(draft.record.ledger, rollback_reserved=False),
        **{_slot(rollout): None},
    )
    if rollout.kind not in ("continuity", "relaunch"):
        draft.update(failure=None, hold=None)
    where = f" at {rollout.target.route.url}" if rollout.target.route else ""
    message = f"serving release {short(rollout.plan.release)}{where} (pid {started.process.pid})"
    draft.note("admitted", message)
    draft.reply(rollout.requests, f"{record.name} is {message}", ok=True)
    answer_awaiting(draft, "restart", f"{record.name} is {message}", ok=True)


def abort(draft: Draft, transaction: Build | Rollout, cause: str, *, blame: bool = True) -> None:
    """End a transaction, retiring its own launch and no other. Without `blame` it is no failure."""
    record, phase = draft.record, transaction.timer.phase
    draft.update(**{_slot(transaction): None})
    what = "restart" if transaction.kind == "continuity" else transaction.kind
    failure = f"the {what} {'failed' if blame else 'ended'} in {phase}: {cause}"[:LONGEST_CAUSE]
    if isinstance(transaction, Rollout):
        failure += output(draft, transaction.launch) if blame else ""
        if blame and transaction.launch.lease and not adopted(draft, transaction):
            failure = f"lease-not-adopted: {failure}"
        if transaction.fingerprint is not None and _endangers_state(draft, transaction):
            _abort_writer(draft, transaction, transaction.fingerprint, failure)
            return
        retire(draft, transaction.launch, transaction.target, drain=transaction.reached(Phase.ROUTING))
    if transaction.kind == "continuity" and record.admitted:
        draft.update(admitted=replace(record.admitted, life=Stopped(draft.now, failure, free=not blame)))
        draft.note("failed" if blame else "aborted", failure)
        if blame:
            answer_awaiting(draft, "restart", f"{record.name}: {failure}", ok=False)
    elif blame:
        fail_deploy(draft, transaction.requests, failure)
    else:
        draft.note("aborted", failure)
        draft.reply(transaction.requests, f"{record.name}: {failure}", ok=False)
        if record.withdrawn:
            draft.update(tried=None)


def fail_deploy(draft: Draft, requests: tuple[int, ...], failure: str) -> None:
    record = draft.record
    if record.hold:
        outlook = (
            f"The state may have been written, so nothing starts by itself. `reconcile resolve {record.name}"
            " --restore` starts the admitted release on it; `--redeploy` deploys the binding again."
        )
    elif record.admitted:
        outlook = f"The admitted release stays. Change the binding, or run `reconcile up {record.name}`."
    else:
        outlook = f"It will be tried again; `reconcile up {record.name}` does so now."
    message = f"{failure}\n{outlook}"
    draft.update(failure=Failure(message, draft.now, record.failure.count + 1 if record.failure else 1))
    draft.note("failed", message)
    draft.reply(requests, f"{record.name}: {message}", ok=False)


def demote(draft: Draft, cause: str, *, free: bool, drain: bool) -> None:
    """The admitted incarnation leaves service. Its release stays admitted."""
    admitted, running = draft.record.admitted, draft.record.running
    if admitted and running:
        draft.update(admitted=replace(admitted, life=Stopped(draft.now, cause, free, draft.record.withdrawn)))
        retire(draft, running.launch, admitted.plan.target, drain=drain)
        if draft.now - running.since >= STREAK_RESET:
            draft.update(ledger=draft.record.ledger.forgive(Budget.RESTART))


def stop_held_candidate(draft: Draft) -> None:
    hold, admitted = draft.record.hold, draft.record.admitted
    if hold and hold.candidate and admitted:
        draft.update(hold=Hold(hold.cause))
        retire(draft, hold.candidate, admitted.plan.target, drain=False)


def retire(draft: Draft, launch: Launch, target: Target, *, drain: bool) -> None:
    until = draft.now + (target.drain_seconds if drain and target.route else 0)
    draft.update(retiring=(*draft.record.retiring, Retiring(launch, draft.now, until)))


def salvage(name: str, cause: str, launches: Sequence[Launch], leases: Iterable[LeaseFile], now: float) -> Record:
    """Stands in for an unreadable record. It stops these launches, and repeats no serial or epoch of theirs."""
    return Record(
        name,
        hold=Hold(cause),
        retiring=tuple(Retiring(launch, now, now) for launch in launches),
        releases={launch.release: launch.workload for launch in launches},
        serial=max((launch.serial for launch in launches), default=0),
        lease_epoch=max((lease.epoch for lease in leases), default=0),
    )


def answer_awaiting(draft: Draft, what: Literal["stop", "restart"], message: str, *, ok: bool) -> None:
    awaiting = draft.record.awaiting
    draft.reply(tuple(request for request in awaiting if awaiting[request] == what), message, ok=ok)
    draft.update(awaiting={request: other for request, other in awaiting.items() if other != what})


def output(draft: Draft, launch: Launch) -> str:
    process = draft.observed.processes.get(launch.id)
    lines = process.output.splitlines() if process else []
    return "\nThe app's output ends with:" + "".join(f"\n  {line}" for line in lines) if lines else ""


def adopted(draft: Draft, rollout: Rollout) -> bool:
    """Whether the candidate was ever seen to name its lease, if only in an answer not yet acted on."""
    latest = draft.observed.proofs.get(rollout.launch.id)
    return rollout.adopted or (latest is not None and latest.adopted)


def _abort_writer(draft: Draft, rollout: Rollout, fingerprint: str, failure: str) -> None:
    if adopted(draft, rollout):
        draft.update(hold=Hold(failure, rollout.launch))
        fail_deploy(draft, rollout.requests, failure)
        return
    retire(draft, rollout.launch, rollout.target, drain=False)
    fencing = timer(draft, rollout.target, Phase.FENCING)
    draft.update(deploy=Inquest(fencing, rollout.requests, rollout.target, rollout.launch.id, fingerprint, failure))


def _endangers_state(draft: Draft, rollout: Rollout) -> bool:
    """Whether the admitted release could come back to state that another release wrote."""
    admitted = draft.record.admitted
    return bool(admitted and admitted.plan.target.state and admitted.plan.id != rollout.plan.id)


def _slot(transaction: Build | Rollout) -> str:
    return "restart" if transaction.kind == "continuity" else "deploy"


def _mint(draft: Draft) -> str:
    """A new id. The serial makes it unique in this record, and the clock among all records."""
    draft.update(serial=draft.record.serial + 1)
    seed = f"{draft.record.name} {draft.record.serial} {draft.clock}"
    return "sha256-" + hashlib.sha256(seed.encode()).hexdigest()
