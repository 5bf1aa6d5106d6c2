"""What `status` says, as plain data. The loop builds it from memory, and a command without one from the store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reconciler.drivers import handles
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import processes
from reconciler.model import ledger
from reconciler.model.facts import Desired, Proof
from reconciler.model.ledger import Budget
from reconciler.model.record import Record, Stopped
from reconciler.model.target import Target
from reconciler.observed import certificates
from reconciler.status import notices
from reconciler.wording import short

if TYPE_CHECKING:
    from reconciler.desired.problems import Problem

PROOFS = {"signed": "route proof", "odin": "Odin-correlated", "plain": "plain", "connect": "plain", "worker": "worker"}


@dataclass(frozen=True)
class View:
    record: Record
    desired: Desired | None = None
    proofs: Mapping[str, Proof] = field(default_factory=dict)
    trouble: str | None = None


def status(
    home: Home,
    views: Mapping[str, View],
    damaged: Mapping[str, str],
    rejected: Iterable["Problem"],
    now: float,
    *,
    loop: bool,
    warnings: Iterable[str] = (),
) -> dict[str, Any]:
    records, targets = {name: view.record for name, view in views.items()}, {}
    for name, view in views.items():
        if shown(view.record):
            told = notices.about(home, view.record, view.desired, records)
            targets[name] = _target(view, now, watched=loop) | {"notices": told}
    for name, why in damaged.items():
        blank = _target(View(Record(name)), now, watched=True)
        targets[name] = blank | {"state": "operator-required", "error": damage(name, why), "notices": []}
    return {
        "targets": dict(sorted(targets.items())),
        "rejected": [problem.as_json() for problem in rejected],
        "loop": loop,
        "warnings": list(warnings),
    }


def shown(record: Record) -> bool:
    """A withdrawn target's record stays, for its ledger, but is no longer news."""
    return bool(record.wanted or record.hold or record.listeners or record.launches())


def damage(name: str, why: str, *, has_copy: bool = True) -> str:
    restore = f"`reconcile resolve {name} --restore` goes on from the copy of it; " if has_copy else "it has no copy; "
    return (
        f"its record cannot be read ({why}), so it is left exactly as it is. {restore}"
        f"`reconcile resolve {name} --redeploy` stops it and deploys its binding afresh"
    )


def state(record: Record) -> str:
    deploy, running = record.deploy, record.running
    if record.hold and not deploy:
        return "operator-required"
    if record.withdrawn:
        return "down"
    stalled = record.awaits_providers or (deploy and deploy.timer.paused_at is not None)
    if record.restart or (deploy and not stalled):
        return "deploying"
    if running and not deploy:
        return "degraded" if running.degraded else "serving"
    return "waiting"


def _target(view: View, now: float, *, watched: bool) -> dict[str, Any]:
    record, running = view.record, view.record.running
    started = running.launch.started if running else None
    target = next(record.targets(), record.wanted)
    transaction = record.deploy or record.restart
    proof = view.proofs.get(running.launch.id) if running else None
    dead = started is not None and not watched and not processes.alive(handles.process_of(started.handle))
    error = "the app is not running, and no loop is there to restart it; run `reconcile`" if dead else _error(view)
    timer, waiting = transaction.timer if transaction else None, record.waiting
    return {
        "state": "down" if dead else state(record),
        "phase": timer.phase if timer else None,
        "pid": handles.process_of(started.handle).pid if started and not dead else None,
        "backend": str(started.backend) if started and started.backend and not dead else None,
        "reloads": record.ledger.reloads,
        "restarts": record.ledger[Budget.RESTART].total,
        "error": f"{record.name}: {error}" if error else None,
        "endpoint": target.route.endpoint if target and target.route else None,
        "url": target.route.url if target and target.route else None,
        "hosts": [name for name in target.route.listener.names if name != "_"] if target and target.route else [],
        "file": record.wanted.file if record.wanted else None,
        "release": short(record.admitted.release.id) if record.admitted else None,
        "rolled_back": notices.is_rolled_back(record),
        "uptime_seconds": _span(running.since, now) if running and not dead else None,
        "proof": PROOFS[target.readiness] if target else None,
        "proof_age_seconds": _span(proof.at, now) if proof else None,
        "last_proof": proof.detail if proof else None,
        "phase_seconds_left": _span(now if timer.paused_at is None else timer.paused_at, timer.deadline)
        if timer
        else None,
        "waiting_for": waiting.what if waiting else None,
        "waiting_seconds_left": _span(now, waiting.until) if waiting and waiting.until else None,
        "retiring": len(record.retiring),
        "brakes": dict(record.brakes),
        "budgets": {
            budget.value: {"used": len(record.ledger[budget].recent(now)), "of": bound.ceiling}
            for budget, bound in ledger.BOUNDS.items()
            if bound.ceiling
        },
        "incidents": dict(record.incidents),
        "certificate": _certificate(target),
    }


def _error(view: View) -> str | None:
    record, running = view.record, view.record.running
    life = record.admitted.life if record.admitted else None
    errors = [
        view.trouble,
        _deploy_error(record),
        life.cause if isinstance(life, Stopped) and not life.free else None,
        f"its proof fails: {running.degraded.cause}" if running and running.degraded else None,
        *(f"`{key.partition(' ')[0]}` fails: {failure.message}" for key, failure in record.retries.items()),
    ]
    return "\n".join(filter(None, errors)) or None


def _deploy_error(record: Record) -> str | None:
    if record.failure and (record.hold or not record.withdrawn):
        return record.failure.message
    return record.hold.cause if record.hold else None


def _certificate(target: Target | None) -> dict[str, str | None] | None:
    if not (target and target.route and target.route.listener.certificate):
        return None
    try:
        return {"expires": certificates.load(target.route.listener.certificate).expires.isoformat(), "error": None}
    except Refusal as refusal:
        return {"expires": None, "error": str(refusal)}


def _span(start: float, end: float) -> float:
    return round(max(end - start, 0), 3)
