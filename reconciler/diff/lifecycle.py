"""Walks a transaction through the phase table.

Each phase is a function that asks for what it needs and returns what it is still waiting for, or
None when it is done. This module owns everything that phases share: deadlines, the gate before
Fencing, and what a candidate's death means.
"""

from dataclasses import replace

from reconciler.diff import candidate, sealing, transitions, writers
from reconciler.diff.draft import Draft
from reconciler.model import actions, ledger
from reconciler.model.phases import Phase
from reconciler.model.record import Build, Hold, Inquest, Rollout


def advance_restart(draft: Draft) -> None:
    if draft.record.restart:
        _advance(draft, draft.record.restart)


def advance_deploy(draft: Draft) -> None:
    deploy = draft.record.deploy
    if isinstance(deploy, Inquest):
        _hold_inquest(draft, deploy)
    elif deploy:
        _advance(draft, deploy)


def expire(draft: Draft, transaction: Build | Rollout | Inquest, cause: str) -> None:
    if isinstance(transaction, Inquest):
        _close_inquest(draft, transaction, f"The state could not be examined: {cause}.")
    elif isinstance(transaction, Rollout) and transaction.kind == "continuity" and transaction.owns:
        _retry_forward(draft, transaction, cause)
    else:
        transitions.abort(draft, transaction, cause)


def _advance(draft: Draft, transaction: Build | Rollout) -> None:
    timer, before = transaction.timer, draft.record
    if isinstance(transaction, Rollout) and _bury(draft, transaction):
        return
    if timer.paused_at is not None:
        _resume(draft, transaction, timer.paused_at)
        return
    waiting: str | None
    try:
        if isinstance(transaction, Build):
            waiting = sealing.advance(draft, transaction)
        else:
            waiting = candidate.WORK[timer.phase](draft, transaction)
    except candidate.Failed as failure:
        transitions.abort(draft, transaction, str(failure))
        return
    if draft.record is not before:
        return
    if waiting is None and isinstance(transaction, Rollout):
        _enter_next(draft, transaction)
    elif draft.due(timer.deadline):
        expire(draft, transaction, f"its deadline passed while waiting for {waiting}")
    else:
        draft.wait(str(waiting), timer.deadline, blocked=_is_stalled(draft, transaction))


def _is_stalled(draft: Draft, transaction: Build | Rollout) -> bool:
    """Whether it waits for something that only another target or an operator can bring about."""
    if isinstance(transaction, Build):
        return transaction.step == "providers"
    failing = any(failure.count > 1 for failure in draft.retries().values())
    unroutable = transaction.kind == "continuity" and transaction.timer.phase is Phase.ROUTING and failing
    return bool(transaction.overdue) or unroutable


def _bury(draft: Draft, rollout: Rollout) -> bool:
    """Abort if the candidate is dead. A reboot is not the release's fault, so it is tried again."""
    process, started = draft.observed.processes.get(rollout.launch.id), rollout.launch.started
    if not (process and started) or process.alive:
        return False
    if not process.host_restarted:
        transitions.abort(draft, rollout, f"the app {process.ending}")
    else:
        transitions.abort(draft, rollout, "the host restarted", blame=False)
    return True


def _enter_next(draft: Draft, rollout: Rollout) -> None:
    phase = rollout.next_phase
    if _gate(draft, rollout):
        transitions.put(draft, replace(rollout, timer=replace(rollout.timer, paused_at=draft.now)))
        return
    rival = draft.record.restart
    if phase is Phase.FENCING and rival and rival is not rollout:
        transitions.abort(draft, rival, "it yields to a deploy", blame=False)
    transitions.put(draft, replace(rollout, timer=transitions.timer(draft, rollout.target, phase)))


def _gate(draft: Draft, transaction: Build | Rollout) -> str | None:
    """What a deploy has to wait for before it seals, starts its candidate, or takes the target."""
    if transaction.kind == "continuity":
        return None
    brake = draft.brake("lifecycle" if transaction.kind == "relaunch" else "deployment")
    if isinstance(transaction, Build):
        return brake
    fences = transaction.next_phase is Phase.FENCING
    # A worker is at work from its start. Halted after that, it would run beside the incumbent without limit.
    at_work = transaction.launch.started and transaction.readiness == "worker"
    if brake and (transaction.timer.phase is Phase.SEALING or (fences and not at_work)):
        return brake
    owner = draft.record.restart
    if fences and owner and owner.owns and not owner.overdue:
        return "a restart to finish with the target"
    return None


def _resume(draft: Draft, transaction: Build | Rollout, paused_at: float) -> None:
    if gate := _gate(draft, transaction):
        draft.wait(gate, blocked=True)
        return
    deadline = transaction.timer.deadline + draft.now - paused_at
    if isinstance(transaction, Rollout):
        # The phase's evidence may be stale by now, so leave the time to gather it again.
        deadline = max(deadline, draft.now + candidate.FRESH)
    transitions.put(draft, replace(transaction, timer=replace(transaction.timer, deadline=deadline, paused_at=None)))


def _retry_forward(draft: Draft, rollout: Rollout, cause: str) -> None:
    """The candidate is the only copy of the service, so it is given more time instead of being stopped."""
    phase = rollout.timer.phase
    if phase is Phase.AWAITING_READY and rollout.leased and not rollout.adopted:
        phase, rollout = Phase.LEASING, replace(rollout, warming=None)
    if not rollout.overdue:
        draft.note("overdue", f"the restart is overdue in {rollout.timer.phase}: {cause}")
    said = f"{draft.record.name} is not ready in {rollout.timer.phase}: {cause}; as the only copy, it is left running"
    transitions.answer_awaiting(draft, "restart", said + transitions.output(draft, rollout.launch), ok=False)
    overdue = rollout.overdue + 1
    wait = ledger.backoff(min(rollout.target.deadline(phase), ledger.MAX_WAIT), overdue)
    timer = replace(transitions.timer(draft, rollout.target, phase), deadline=draft.now + wait)
    transitions.put(draft, replace(rollout, timer=timer, overdue=overdue))


def _hold_inquest(draft: Draft, inquest: Inquest) -> None:
    if not any(each.launch.id == inquest.launch for each in draft.record.retiring):
        look = actions.Fingerprint(f"after {inquest.launch}", inquest.target, reason="the deploy failed")
        if result := draft.achieve(look):
            unchanged = result.value == inquest.fingerprint
            _close_inquest(draft, inquest, None if unchanged else "The state files changed.")
            return
    if draft.due(inquest.timer.deadline):
        expire(draft, inquest, "the deadline passed")
    else:
        draft.wait("the failed candidate to stop, to see whether it wrote", inquest.timer.deadline)


def _close_inquest(draft: Draft, inquest: Inquest, doubt: str | None) -> None:
    failure = f"{inquest.failure}\n{doubt}" if doubt else inquest.failure
    draft.update(deploy=None, hold=Hold(failure) if doubt else draft.record.hold)
    if draft.record.admitted and not draft.record.hold:
        writers.accept(draft, draft.record.admitted.release.target)
    transitions.fail_deploy(draft, inquest.requests, failure)
