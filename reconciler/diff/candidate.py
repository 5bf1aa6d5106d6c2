"""The work of each phase. A function returns what it waits for, None when done, or raises `Failed`."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.diff import leases, routes, transitions, writers
from reconciler.diff.draft import Draft
from reconciler.model import actions
from reconciler.model.facts import Proof, Result, Verdict, Via
from reconciler.model.ledger import Budget
from reconciler.model.phases import Phase
from reconciler.model.record import Rollout, Started
from reconciler.model.target import Target

FRESH = 5.0
"""How long a proof counts as evidence for a phase."""
WORKER_UPTIME = 1.0


class Failed(Exception):
    pass


def outcome(draft: Draft, action: actions.Action) -> Result | None:
    """The result of an action that the transaction cannot survive the failure of."""
    result = draft.result(action)
    if result and result.error:
        raise Failed(result.error)
    return result


def require_reload_budget(draft: Draft, target: Target) -> None:
    if _lacks_reload(draft, target):
        raise Failed(routes.ceiling_message(draft.record.ledger.reopens(Budget.DEPLOY) - draft.now))


def _lacks_reload(draft: Draft, target: Target) -> bool:
    """Whether routing to a new port takes a reload, and deploys have used theirs."""
    installs = any(listener.host_nginx and listener not in draft.record.listeners for listener in target.listeners)
    reloads = installs or any(listener.driver != "http" for listener in target.listeners)
    return reloads and draft.record.ledger.reopens(Budget.DEPLOY) > draft.now


def _sealed(draft: Draft, rollout: Rollout) -> str | None:
    """Check, now that the release exists, all that could otherwise be found only with the incumbent stopped."""
    record, target = draft.record, rollout.target
    if rollout.kind == "continuity":
        return None
    starts_behind_fence = rollout.next_phase is Phase.FENCING
    keeps_port = starts_behind_fence and record.admitted and record.admitted.release.id == rollout.release.id
    if _lacks_reload(draft, target) and not (keeps_port or rollout.reserved):
        if rollout.kind != "rollback" or record.ledger.reopens(Budget.UNDO) > draft.now:
            require_reload_budget(draft, target)
        transitions.put(draft, replace(rollout, reserved=True))
        return "the reload that its deploy reserved"
    if user := writers.in_use(draft, target):
        raise Failed(f"{user}; take that down first")
    if rollout.kind == "rollback" or (starts_behind_fence and record.running):
        intact = rollout.kind == "rollback"
        preflight = actions.Preflight(
            rollout.launch.id, target, record.listeners, rollout.release, intact, reason="launch"
        )
        if not outcome(draft, preflight):
            return "the preflight checks"
    lease = draft.observed.leases.get(rollout.launch.workload.lease_path) if target.stateful else None
    if lease and record.running and all(launch.id != lease.holder for launch in record.launches()):
        raise Failed(f"its lease is held by a launch that is not known here ({lease.holder}); remove that lease")
    return None


def _start(draft: Draft, rollout: Rollout) -> str | None:
    if rollout.launch.started:
        return None
    if draft.observed.unwritable:
        return draft.brake("lifecycle")
    admitted, restart = draft.record.admitted, rollout.kind == "continuity"
    # The same release on the same port has the same fragment, and so costs no reload.
    returns = admitted and admitted.release.id == rollout.release.id and (restart or rollout.owns)
    prefer = admitted.started.backend if admitted and returns else None
    streamed = any(listener.driver != "http" for listener in rollout.target.listeners)
    if prefer and streamed and any(each.launch.backend == prefer for each in draft.record.retiring):
        return "the dead launch to free its port, as another port would cost a reload"
    if prefer and any(each.launch.started is None for each in draft.record.retiring):
        return "an earlier start to end, as it may yet take the same port"
    if prefer and any(str(prefer) in site.selectors.values() for site in draft.observed.sites.values()):
        return "the selector to be removed, so that no request reaches a launch before its proof"
    start = actions.Start(
        rollout.launch,
        rollout.release,
        prefer,
        writes_at_once=rollout.target.stateful and not rollout.leased,
        reason="the admitted release is not running" if restart else f"{rollout.kind} of a sealed release",
        budget=Budget.RESTART if restart and not rollout.free else None,
    )
    result = outcome(draft, start)
    if result and isinstance(result.value, Started):
        transitions.put(draft, replace(rollout, launch=replace(rollout.launch, started=result.value)))
    return "the app to be launched"


def _warm(draft: Draft, rollout: Rollout) -> str | None:
    if rollout.readiness == "worker":
        return None if draft.due(rollout.timer.entered + WORKER_UPTIME) else "the app to stay up for a second"
    proof = _evidence(draft, rollout, "warming" if rollout.leased else "ready")
    if isinstance(proof, str):
        return proof
    if rollout.leased and rollout.warming != proof.digest:
        transitions.put(draft, replace(rollout, warming=proof.digest))
    return None


def _fence(draft: Draft, rollout: Rollout) -> str | None:
    record, writer = draft.record, rollout.target.stateful
    if record.admitted and record.running and transitions.must_precede(record.running.launch, rollout.target):
        drain = record.admitted.release.target.handover_drain_seconds
        transitions.demote(draft, "it was fenced by a deploy", free=True, drain=drain)
    transitions.stop_held_candidate(draft)
    if any(transitions.must_precede(retiring.launch, rollout.target) for retiring in draft.record.retiring):
        return "the earlier writer to stop and lose its lease"
    if not writer:
        return None
    if lease := draft.observed.leases.get(rollout.launch.workload.lease_path):
        return leases.await_removal(draft, rollout.launch, lease)
    if rollout.kind == "continuity" or rollout.fingerprint is not None:
        return None
    if result := draft.achieve(actions.Fingerprint(rollout.launch.id, rollout.target, reason="fencing")):
        transitions.put(draft, replace(rollout, fingerprint=str(result.value)))
    return "the state's fingerprint"


def _lease(draft: Draft, rollout: Rollout) -> str | None:
    launch = rollout.launch
    # A lease from an earlier round of this phase still stands if the app has adopted it after all.
    stands = launch.lease and (launch.lease.warming == rollout.warming or transitions.adopted(draft, rollout))
    if stands or not rollout.leased:
        return None
    proof = _evidence(draft, rollout, "warming", unlike=rollout.warming or "")
    if isinstance(proof, str):
        return proof
    transitions.put(draft, replace(rollout, launch=leases.issue(draft, launch, proof), warming=proof.digest))
    return None


def _await_ready(draft: Draft, rollout: Rollout) -> str | None:
    if not rollout.leased:
        return None  # Warming ended on this same evidence.
    if not rollout.adopted and transitions.adopted(draft, rollout):
        transitions.put(draft, replace(rollout, adopted=True))
    if not leases.keep(draft, rollout.launch, rollout.release):
        return "the lease to be written"
    proof = _evidence(draft, rollout, "ready")
    return proof if isinstance(proof, str) else None


def _route(draft: Draft, rollout: Rollout) -> str | None:
    leases.keep(draft, rollout.launch, rollout.release)
    if rollout.target.route is None:
        return None
    if trouble := routes.trouble(draft, rollout.target):
        if trouble.error and _has_fallback(draft, rollout):
            raise Failed(trouble.error)
        return f"the route to be installed{f' ({trouble.error})' if trouble.error else ''}"
    proof = _evidence(draft, rollout, "ready", via="stable")
    return proof if isinstance(proof, str) else None


def _commit(draft: Draft, rollout: Rollout) -> str | None:
    waiting = _route(draft, rollout)
    if waiting is None and rollout.launch.started:
        transitions.commit(draft, rollout, rollout.launch.started)
    return waiting


WORK: dict[Phase, Callable[[Draft, Rollout], str | None]] = {
    Phase.SEALING: _sealed,
    Phase.STARTING: _start,
    Phase.WARMING: _warm,
    Phase.FENCING: _fence,
    Phase.LEASING: _lease,
    Phase.AWAITING_READY: _await_ready,
    Phase.ROUTING: _route,
    Phase.COMMITTING: _commit,
}


def _evidence(
    draft: Draft, rollout: Rollout, wanted: Verdict, *, via: Via = "private", unlike: str | None = None
) -> Proof | str:
    """A fresh proof with the wanted verdict; or else ask for one, and say what was seen last."""
    if via == "private" and rollout.readiness == "odin":
        via = "odin"
    timer, proof = rollout.timer, draft.observed.proofs.get(rollout.launch.id)
    current = proof and proof.via == via and (proof.asked >= timer.entered or timer.phase is Phase.COMMITTING)
    last, again = "", draft.now
    if proof and current and draft.now - proof.at <= FRESH + _pause(rollout, proof):
        if proof.verdict == wanted and (unlike is None or proof.digest != unlike):
            if draft.now - proof.at <= FRESH:
                return proof
        else:
            _refuse_hopeless(draft, rollout, proof)
            again = proof.at + _pause(rollout, proof)
    if proof and current:
        last = f" (last seen: {proof.detail})"
    if draft.due(again):
        challenge = actions.Challenge(
            rollout.launch,
            rollout.target,
            rollout.readiness,
            via,
            patient=via == "private",
            mark=draft.record.mark(rollout.launch),
            incumbent=draft.record.running.launch if draft.record.running else None,
            reason=timer.phase,
        )
        draft.ask(challenge)
    place = {"private": "on its private port", "stable": "through its route", "odin": "by Odin's word"}[via]
    return f"the app to prove itself {wanted} {place}{last}"


def _pause(rollout: Rollout, proof: Proof) -> float:
    """Ask again after a fraction of the time waited so far: quick for a quick app, cheap for a slow one.

    An app remembers only its last 64 warming answers, and cannot adopt a lease that names an older
    one. A third keeps the count below that for the whole default deadline.
    """
    waited = proof.at - rollout.timer.entered
    if rollout.timer.phase is Phase.AWAITING_READY or rollout.overdue:
        return min(max(waited / 3, 0.01), 10.0)
    return min(max(waited / 8, 0.005), 1.0)


def _refuse_hopeless(draft: Draft, rollout: Rollout, proof: Proof) -> None:
    if not rollout.owns and proof.verdict == "ready":
        raise Failed("the app is stateful, but answered `active` before it held the lease")
    if not rollout.owns and proof.verdict == "refused":
        raise Failed(proof.detail)
    if proof.via == "stable" and proof.verdict != "silent" and _has_fallback(draft, rollout):
        raise Failed(f"through the route, {proof.detail}")


def _has_fallback(draft: Draft, rollout: Rollout) -> bool:
    """Whether giving up at once is harmless. A restart or a writer has nothing better to return to."""
    return rollout.kind != "continuity" and not (rollout.target.stateful and draft.record.admitted)
