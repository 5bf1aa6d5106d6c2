"""What each of the operator's commands does to the record, and when it is refused."""

from dataclasses import replace

from reconciler.diff import lifecycle, transitions, writers
from reconciler.diff.draft import Draft
from reconciler.model.facts import Request
from reconciler.model.ledger import Budget
from reconciler.model.record import (
    DeployKind,
    Inquest,
    Order,
    Record,
    Rollout,
    Stopped,
)

COMMANDS = {
    "halt": "down --all",
    "resume": "reconcile",
    "restore": "resolve --restore",
    "redeploy": "resolve --redeploy",
}
"""What the operator typed, where that is not the verb."""


class Refused(Exception):
    pass


def take(draft: Draft) -> None:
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


def confirm_stop(draft: Draft) -> None:
    record = draft.record
    stopped = record.withdrawn and not (record.retiring or record.listeners or record.deploy)
    asked = tuple(request for request, what in record.awaiting.items() if what == "stop")
    if asked and (stopped or not record.withdrawn):
        outcome = "is down" if stopped else "was brought up again before it had stopped"
        transitions.answer_awaiting(draft, "stop", f"{record.name} {outcome}", ok=stopped)


def refuse_held_restarts(draft: Draft) -> None:
    """Nobody is left waiting for a start that now needs an operator."""
    record = draft.record
    if record.hold and "restart" in record.awaiting.values():
        transitions.answer_awaiting(draft, "restart", f"{record.name}: {held(record)}", ok=False)


def held(record: Record) -> str:
    return f"an operator is required first: run `reconcile resolve {record.name} --restore` or `--redeploy`"


def _place(draft: Draft, kind: DeployKind, request: Request) -> None:
    record = draft.record
    if record.wanted is None:
        raise Refused(draft.desired.rejection or "it has no binding")
    if kind in ("deploy", "redeploy") and draft.desired.rejection:
        raise Refused(f"its binding is rejected: {draft.desired.rejection}")
    if record.hold and kind != "redeploy":
        raise Refused(held(record))
    if record.order and record.order.kind != kind:
        raise Refused(f"a {record.order.kind} is already waiting to begin")
    earlier = record.order or Order(kind, (), if_changed=True)
    order = Order(kind, (*earlier.requests, request.id), earlier.if_changed and request.if_changed)
    draft.update(order=order, stop=None)
    _end_route_backoffs(draft)


def _end_route_backoffs(draft: Draft) -> None:
    """An operator who has removed the cause need not wait minutes for the next try. The ceilings stay."""
    draft.update(ledger=draft.record.ledger.forgive(Budget.GATEWAY, Budget.REPAIR))


def _up(draft: Draft, request: Request) -> None:
    _place(draft, "deploy", request)


def _rollback(draft: Draft, request: Request) -> None:
    record = draft.record
    if not (record.admitted and record.history):
        raise Refused("there is no earlier release to return to")
    if isinstance(record.deploy, Inquest) or (isinstance(record.deploy, Rollout) and record.deploy.owns):
        raise Refused(f"a deploy is in {record.deploy.timer.phase}; wait for it, or `expire` it")
    if any(deploy and deploy.kind == "rollback" for deploy in (record.order, record.deploy)):
        raise Refused("a rollback is already under way; wait for it, or `expire` it")
    if not (record.hold or request.accept_state or writers.may_read(draft, record.history[0])):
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
        _end_route_backoffs(draft)


def _down(draft: Draft, request: Request) -> None:
    record = draft.record
    draft.update(
        stop="down" if request.verb == "down" and record.stop != "shared" else record.stop or "halt",
        awaiting={**record.awaiting, request.id: "stop"},
    )
    _end_route_backoffs(draft)
    transitions.answer_awaiting(draft, "restart", f"{record.name} was taken down", ok=False)


def _resume(draft: Draft, request: Request) -> str | None:
    record, admitted = draft.record, draft.record.admitted
    if record.stop == "halt":
        draft.update(stop=None)
        if admitted and isinstance(admitted.life, Stopped) and admitted.life.free:
            draft.update(admitted=replace(admitted, life=replace(admitted.life, since=draft.now, cold=True)))
    if not request.wait:
        return None
    if admitted is None or record.running or record.hold or draft.record.withdrawn:
        return "it is left as it is"
    _revive(draft, request)
    return None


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
    if record.hold is None:
        raise Refused("no operator is required")
    if record.deploy:
        raise Refused(f"a redeploy is in {record.deploy.timer.phase}; wait for it, or `expire` it")
    if request.verb == "redeploy":
        _place(draft, "redeploy", request)
    elif record.order:
        raise Refused("a redeploy is already waiting to begin")
    elif record.admitted is None and not record.withdrawn:
        raise Refused(f"no release is known that could be started; run `reconcile resolve {record.name} --redeploy`")
    transitions.stop_held_candidate(draft)
    if request.verb == "restore":
        draft.update(hold=None, failure=None)
        if record.admitted:
            writers.accept(draft, record.admitted.release.target)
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
