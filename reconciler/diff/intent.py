"""Turns the binding, and what an operator has ordered, into intent: deploy this, stop that."""

from dataclasses import replace

from reconciler.diff import requests, transitions
from reconciler.diff.draft import Draft
from reconciler.model import differences, ledger
from reconciler.model.ledger import Budget
from reconciler.model.record import (
    Build,
    Inquest,
    Order,
    Rollout,
    Superseded,
)
from reconciler.model.target import Target

GRACE = 5.0
"""Editors and deploy tools often remove a file, or write half of it, just before they finish."""


def follow_binding(draft: Draft) -> None:
    record, target = draft.record, draft.desired.target
    if target and target != record.wanted:
        changed = record.wanted is None or record.wanted.digest != target.digest
        draft.update(wanted=target)
        if changed:
            stop = None if record.stop == "down" else record.stop
            draft.update(wanted_since=draft.now, stop=stop, tried=None, failure=None)
    elif record.wanted is None:
        pass
    elif draft.desired.presence in ("present", "rejected"):
        if record.missing_since is not None or record.guarded:
            draft.update(missing_since=None, guarded=False)
    elif record.guarded:
        if record.stop:
            draft.update(wanted=None, guarded=False)
        else:
            draft.wait("its binding, which vanished with all others; `down` withdraws it", blocked=True)
    elif draft.desired.presence == "vanished":
        draft.update(guarded=True, missing_since=None)
    elif record.missing_since is None:
        draft.update(missing_since=draft.now)
    elif draft.due(record.missing_since + GRACE):
        draft.note("removed", "the binding was deleted")
        draft.update(wanted=None, missing_since=None, tried=None)
    else:
        draft.wait("the deleted binding to stay deleted", record.missing_since + GRACE)


def withdraw(draft: Draft) -> None:
    """Take a stopped or deleted target's launches out of service, one transition at a time."""
    record = draft.record
    if not record.withdrawn:
        return
    cause = "the target was taken down" if record.stop else "the binding was deleted"
    if "restart" in record.awaiting.values():
        transitions.answer_awaiting(draft, "restart", f"{record.name}: {cause}", ok=False)
    elif record.order:
        draft.reply(transitions.waiting_for(record.order), f"{record.name}: {cause}", ok=False)
        draft.update(order=None)
    elif isinstance(record.deploy, Build | Rollout):
        transitions.abort(draft, record.deploy, cause, blame=False)
    elif record.restart:
        transitions.abort(draft, record.restart, cause, blame=False)
    elif record.admitted and record.running:
        target = record.admitted.release.target
        # A halt is the host's shutdown or a pause for a backup, and an idle client of a database never leaves.
        brief = record.stop == "halt" and target.stateful
        drain = target.handover_drain_seconds if brief else target.drain_seconds
        transitions.demote(draft, cause, free=True, drain=drain)
    elif record.hold and record.hold.candidate:
        transitions.stop_held_candidate(draft)
    elif record.wanted is None and record.admitted and not (record.hold or record.deploy):
        draft.update(admitted=None, history=(), failure=None, rolled_back_from=(), known_writer=None)


def begin_deploy(draft: Draft) -> None:
    record = draft.record
    if record.wanted is None or record.stop or (order := _next_order(draft, record.wanted)) is None:
        return
    current = record.deploy
    if isinstance(current, Inquest) or (isinstance(current, Rollout) and current.owns):
        return
    if current:
        _supersede(draft, current, order, record.wanted)
    elif record.hold and order.kind != "redeploy":
        draft.reply(transitions.waiting_for(order), f"{record.name}: {requests.held(record)}", ok=False)
        draft.update(order=None)
    elif order.kind in ("deploy", "redeploy"):
        draft.update(order=None, tried=record.wanted.digest)
        transitions.begin_build(draft, order, record.wanted)
    elif record.admitted:
        draft.update(order=None)
        release = record.history[0] if order.kind == "rollback" else record.admitted.release
        names = ", ".join(differences.variables(record.admitted.release.target, release.target))
        remarks = (f"it goes back to that release's own {names}",) if names else ()
        transitions.begin_rollout(draft, order.kind, release, order.requests, remarks=remarks)


def _supersede(draft: Draft, current: Build | Rollout, order: Order, wanted: Target) -> None:
    """End a deploy to make way for the order. Those who asked for it wait on only if the order may do the same."""
    same = current.kind == order.kind and current.target.digest == wanted.digest
    if same and isinstance(current, Build):
        if_changed = order.if_changed and (current.if_changed or not current.requests) and not current.superseded
        order = Order(order.kind, current.requests + order.requests, if_changed, current.superseded)
        current = replace(current, requests=(), superseded=())
    elif same and isinstance(current, Rollout) and current.requests:
        order = Order(order.kind, order.requests, superseded=(Superseded(current.requests, current.release.files),))
        current = replace(current, requests=())
    draft.update(order=order)
    successor = {"rollback": "a rollback", "relaunch": "a restart"}.get(order.kind, "a newer one")
    transitions.abort(draft, current, f"{successor} supersedes it", blame=False)


def _next_order(draft: Draft, wanted: Target) -> Order | None:
    record, current = draft.record, draft.record.deploy
    if record.order or record.hold or record.missing_since is not None:
        return record.order
    if draft.desired.on_request and record.admitted:
        return None
    # An edit waits for the outcome of a rollback or a restart, unless that is only waiting for the lifecycle brake.
    halted = isinstance(current, Rollout) and current.kind == "relaunch" and draft.brake("lifecycle")
    if isinstance(current, Rollout) and current.kind in ("rollback", "relaunch") and not halted:
        return None
    admitted = record.admitted.release.target if record.admitted else None
    if wanted.digest != record.tried:
        newest = record.deploy.target if record.deploy else admitted
        if newest and newest.digest == wanted.digest:
            draft.update(tried=wanted.digest)
        elif admitted and admitted.route and not wanted.route and not draft.due(record.wanted_since + GRACE):
            draft.wait("the route's removal to stay in the binding", record.wanted_since + GRACE)
        else:
            return Order("deploy", ())
    elif not (admitted or record.deploy):
        failure, first = record.failure, ledger.BOUNDS[Budget.RESTART].first_wait
        again = failure.at + ledger.backoff(first, failure.count) if failure else draft.now
        if draft.due(again):
            return Order("deploy", ())
        draft.wait("the next try of the deploy", again, blocked=True)
    return None
