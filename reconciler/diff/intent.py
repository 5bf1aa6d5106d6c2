"""Turns the binding and the operator's requests into intent: deploy this, stop that."""

from dataclasses import replace

from reconciler.diff import lifecycle, transitions
from reconciler.diff.draft import Draft
from reconciler.model import ledger
from reconciler.model.facts import Request
from reconciler.model.ledger import Budget
from reconciler.model.record import (
    Build,
    DeployKind,
    Hold,
    Inquest,
    Order,
    Record,
    Rollout,
    Stopped,
)
from reconciler.model.target import Target

GRACE = 5.0
"""Editors and deploy tools often remove a file, or write half of it, just before they finish."""
COMMANDS = {
    "halt": "down --all",
    "resume": "reconcile",
    "restore": "resolve --restore",
    "redeploy": "resolve --redeploy",
}
"""What the operator typed, where that is not the verb."""


class Refused(Exception):
    pass


def follow_binding(draft: Draft) -> None:
    record, target = draft.record, draft.desired.target
    if target and target != record.wanted:
        changed = record.wanted is None or record.wanted.digest != target.digest
        draft.update(wanted=target)
        if changed:
            stop = "halt" if record.stop == "halt" else None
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


def take_request(draft: Draft) -> None:
    request = next((each for each in draft.desired.requests if each.id > draft.record.last_request), None)
    if request is None:
        return
    draft.update(last_request=request.id)
    try:
        answer = VERBS[request.verb](draft, request)
    except Refused as refusal:
        draft.reply((request.id,), f"{draft.record.name}: {refusal}", ok=False)
    else:
        draft.note("request", answer or f"`{COMMANDS.get(request.verb, request.verb)}` was asked for")
        if answer:
            draft.reply((request.id,), f"{draft.record.name}: {answer}", ok=True)


def withdraw(draft: Draft) -> None:
    """Take a stopped or deleted target's launches out of service, one transition at a time."""
    record = draft.record
    if not record.withdrawn:
        return
    cause = "the target was taken down" if record.stop else "the binding was deleted"
    if record.order:
        draft.reply(record.order.requests, f"{record.name}: {cause}", ok=False)
        draft.update(order=None)
    elif isinstance(record.deploy, Build | Rollout):
        transitions.abort(draft, record.deploy, cause, blame=False)
    elif record.restart:
        transitions.abort(draft, record.restart, cause, blame=False)
    elif record.running:
        transitions.demote(draft, cause, free=True, drain=True)
    elif record.hold and record.hold.candidate:
        transitions.stop_held_candidate(draft)
    elif record.wanted is None and record.admitted and not (record.hold or record.deploy):
        draft.update(admitted=None, history=(), failure=None)


def confirm_stop(draft: Draft) -> None:
    record = draft.record
    stopped = record.withdrawn and not (record.retiring or record.fronts or record.deploy)
    asked = tuple(request for request, what in record.awaiting.items() if what == "stop")
    if asked and (stopped or not record.withdrawn):
        outcome = "is down" if stopped else "was brought up again before it had stopped"
        transitions.answer_awaiting(draft, "stop", f"{record.name} {outcome}", ok=stopped)


def begin_deploy(draft: Draft) -> None:
    record = draft.record
    if record.wanted is None or record.stop or (order := _next_order(draft, record.wanted)) is None:
        return
    current = record.deploy
    if isinstance(current, Inquest) or (isinstance(current, Rollout) and current.owns):
        return
    if current:
        # Whoever waited for the superseded deploy now waits for the one that replaces it.
        draft.update(order=replace(order, requests=current.requests + order.requests))
        transitions.abort(draft, replace(current, requests=()), "a newer one supersedes it", blame=False)
    elif record.hold and order.kind != "redeploy":
        draft.reply(order.requests, f"{record.name}: {_held(record)}", ok=False)
        draft.update(order=None)
    else:
        draft.update(order=None, tried=record.wanted.digest)
        if order.kind in ("deploy", "redeploy"):
            transitions.begin_build(draft, order, record.wanted)
        elif record.admitted:
            plan = record.history[0] if order.kind == "rollback" else record.admitted.plan
            transitions.begin_rollout(draft, order.kind, plan, order.requests)


def _next_order(draft: Draft, wanted: Target) -> Order | None:
    record = draft.record
    if record.order or record.hold or record.missing_since is not None:
        return record.order
    admitted = record.admitted.plan.target if record.admitted else None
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


def _held(record: Record) -> str:
    return f"an operator is required first: run `reconcile resolve {record.name} --restore` or `--redeploy`"


def _place(draft: Draft, kind: DeployKind, request: Request) -> None:
    record = draft.record
    if record.wanted is None:
        raise Refused(draft.desired.rejection or "it has no binding")
    if kind in ("deploy", "redeploy") and draft.desired.rejection:
        raise Refused(f"its binding is rejected: {draft.desired.rejection}")
    if record.hold and kind != "redeploy":
        raise Refused(_held(record))
    if record.order and record.order.kind != kind:
        raise Refused(f"a {record.order.kind} is already waiting to begin")
    draft.update(order=Order(kind, (*(record.order.requests if record.order else ()), request.id)), stop=None)


def _up(draft: Draft, request: Request) -> None:
    _place(draft, "deploy", request)


def _rollback(draft: Draft, request: Request) -> None:
    record = draft.record
    if not (record.admitted and record.history):
        raise Refused("there is no earlier release to return to")
    if isinstance(record.deploy, Rollout) and record.deploy.owns:
        raise Refused(f"a deploy is in {record.deploy.timer.phase}; wait for it, or `expire` it")
    now, then = record.admitted.plan.target.state, record.history[0].target.state
    compatible = now and then and now.declared and then.declared and now.generation == then.generation
    if now and now.writer and then and not (compatible or request.accept_state):
        raise Refused(
            "the earlier release would start on state that a later one has written; "
            "pass --accept-state if it can read that"
        )
    _place(draft, "rollback", request)


def _restart(draft: Draft, request: Request) -> None:
    record = draft.record
    if record.admitted is None or record.withdrawn:
        raise Refused("it is not up; `reconcile up` deploys it")
    if record.deploy:
        raise Refused(f"a deploy is in {record.deploy.timer.phase}; wait for it, or `expire` it")
    if record.running or record.hold:
        _place(draft, "relaunch", request)
        return
    if record.restart:
        transitions.abort(draft, record.restart, "a restart was asked for", blame=False)
    _revive(draft, request)


def _revive(draft: Draft, request: Request) -> None:
    admitted = draft.record.admitted
    if admitted and isinstance(admitted.life, Stopped):
        draft.update(
            admitted=replace(admitted, life=replace(admitted.life, free=True)),
            awaiting={**draft.record.awaiting, request.id: "restart"},
        )


def _down(draft: Draft, request: Request) -> None:
    record = draft.record
    draft.update(
        stop="down" if request.verb == "down" else record.stop or "halt",
        awaiting={**record.awaiting, request.id: "stop"},
        ledger=record.ledger.forgive(Budget.GATEWAY, Budget.REPAIR),
    )
    transitions.answer_awaiting(draft, "restart", f"{record.name} was taken down", ok=False)


def _resume(draft: Draft, request: Request) -> None:
    if draft.record.stop == "halt":
        draft.update(stop=None)


def _expire(draft: Draft, request: Request) -> str:
    record = draft.record
    transaction = record.deploy or record.restart
    if transaction is None:
        raise Refused("nothing is in progress")
    if transaction is record.restart and transaction.owns:
        raise Refused(
            "this restart is the only running copy, so it is not aborted; "
            "`restart` starts it afresh, `up` replaces it and `down` stops it"
        )
    lifecycle.expire(draft, transaction, "it was expired by request")
    return f"{transaction.timer.phase} was ended"


def _resolve(draft: Draft, request: Request) -> str | None:
    record = draft.record
    if not isinstance(record.hold, Hold):
        raise Refused("no operator is required")
    if record.deploy:
        raise Refused(f"a redeploy is in {record.deploy.timer.phase}; wait for it, or `expire` it")
    if request.verb == "redeploy":
        _place(draft, "redeploy", request)
    transitions.stop_held_candidate(draft)
    if request.verb == "restore":
        draft.update(hold=None, failure=None)
        if record.withdrawn:
            return "resolved; the target stays down"
        _revive(draft, request)
    return None


def _brake(draft: Draft, request: Request) -> str:
    others = {brake: reason for brake, reason in draft.record.brakes.items() if brake != request.brake}
    draft.update(brakes=others | ({request.brake: request.reason} if request.reason else {}))
    return f"the {request.brake} brake is {'engaged' if request.reason else 'released'}"


VERBS = {
    "up": _up,
    "rollback": _rollback,
    "restart": _restart,
    "down": _down,
    "halt": _down,
    "resume": _resume,
    "expire": _expire,
    "restore": _resolve,
    "redeploy": _resolve,
    "brake": _brake,
}
