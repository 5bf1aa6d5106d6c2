"""Looks after the admitted release: notices its launch's death, begins its recovery, and has it challenged."""

from reconciler.diff import brakes, leases, messages, providers, readiness, retirement, writers
from reconciler.diff.draft import Draft
from reconciler.diff.rollout import beginning
from reconciler.model.codes import Cause, WaitCode
from reconciler.model.events import EventKind
from reconciler.model.facts import Dead, Unknown
from reconciler.model.kinds import Kind
from reconciler.model.ledger import Budget
from reconciler.model.record import Outage, Record

PROVIDER_SECONDS = 60.0
"""How long a start after a reboot waits for the providers that are starting too."""


def notice_deaths(draft: Draft) -> None:
    """Retire a serving or held launch that is dead. A candidate's death is its rollout's matter."""
    held, serving = draft.record.launches.held, draft.record.launches.serving
    if held and isinstance(draft.observed.launches.get(held.launch.id), Dead):
        retirement.retire_held(draft)
    if serving and isinstance(dead := draft.observed.launches.get(serving.launch.id), Dead):
        cause = messages.death(dead)
        draft.note(EventKind.DIED, cause.text)
        with_output = Cause(cause.code, cause.text + messages.output_of(draft, serving.launch))
        retirement.take_out_of_service(draft, with_output, drain=None)


def begin_recovery(draft: Draft) -> None:
    """Start the admitted release during an outage, as soon as nothing stands against that."""
    record, admitted, outage = draft.record, draft.record.releases.admitted, draft.record.launches.outage
    if record.safety.hold and not record.rollouts.deploy:
        draft.wait(WaitCode.OPERATOR, "an operator", blocked=True)
    if not (admitted and outage and _needs_recovery(record, outage)):
        return
    allowed_at = draft.now if outage.uncounted else record.accounting.ledger.due(Budget.RESTART, since=outage.since)
    patience_ends = outage.since + PROVIDER_SECONDS
    if brake := brakes.engaged(draft, "lifecycle"):
        draft.wait(brake.code, brake.what, blocked=True)
    elif user := writers.other_user(draft, admitted.target):
        draft.wait(WaitCode.STATE_IN_USE, f"its state directory: {user}", blocked=True)
    elif outage.cold and draft.now < patience_ends and (provider := providers.still_starting(draft, admitted)):
        draft.wait(WaitCode.PROVIDER, f"its provider {provider} to start first", patience_ends)
    elif draft.now < allowed_at:
        draft.wait(WaitCode.RESTART_BACKOFF, "the next restart", allowed_at, blocked=True)
    else:
        beginning.begin_rollout(draft, Kind.RECOVERY, admitted, uncounted=outage.uncounted)


def watch(draft: Draft) -> None:
    """Keep the serving launch's lease on disk, and its health up to date."""
    admitted, serving = draft.record.releases.admitted, draft.record.launches.serving
    if not (admitted and serving):
        return
    if isinstance(liveness := draft.observed.launches.get(serving.launch.id), Unknown):
        draft.wait(WaitCode.DRIVER, f"word of whether it still runs ({liveness.why})", blocked=True)
    leases.keep_on_disk(draft, serving.launch, admitted)
    # From Fencing on, the route may lead to the candidate, and an answer from that proves nothing here.
    if not draft.record.rollouts.deploy_has_target:
        readiness.strategy(admitted.target.readiness).watch(draft, serving, admitted.target)


def _needs_recovery(record: Record, outage: Outage) -> bool:
    """Whether the outage is unwanted, and nothing else is about to end it."""
    rollouts = record.rollouts
    if record.intent.withdrawn or record.safety.hold or rollouts.recovery or rollouts.deploy_has_target:
        return False
    is_being_brought_up = outage.taken_down and rollouts.deploy is not None and not rollouts.deploy.timer.paused
    return not is_being_brought_up
