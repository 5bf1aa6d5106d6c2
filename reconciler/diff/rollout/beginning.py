"""Puts a new build or rollout in the record, and starts the timer of each phase."""

from dataclasses import replace

from reconciler.diff import brakes, readiness
from reconciler.diff.draft import Draft
from reconciler.diff.rollout import fence
from reconciler.model.events import EventKind
from reconciler.model.kinds import POLICIES, Kind, Origin
from reconciler.model.phases import Phase
from reconciler.model.record import Build, Candidate, Launch, QueuedDeploy, Release, Rollout, Timer
from reconciler.model.record.rollouts import waits_for_lease
from reconciler.model.target import Target
from reconciler.wire import codec


def begin_build(draft: Draft, queued: QueuedDeploy, target: Target) -> None:
    """Begin a deploy of the binding. Under a brake it begins paused, so that `status` shows what is held up."""
    timer = timer_for(draft, target, Phase.SEALING)
    if brakes.engaged(draft, "deployment"):
        timer = replace(timer, paused_at=draft.now)
    build = Build(
        id=_issue_id(draft),
        kind=queued.kind,
        timer=timer,
        target=target,
        requests=queued.requests,
        if_changed=queued.if_changed,
        superseded=queued.superseded,
    )
    draft.change(draft.record.rollouts.putting(build))
    draft.note(EventKind.DEPLOY, "looking for changes" if queued.if_changed else "deploying the binding")


def begin_rollout(
    draft: Draft,
    kind: Kind,
    release: Release,
    *,
    requests: tuple[int, ...] = (),
    uncounted: bool = False,
    remarks: tuple[str, ...] = (),
) -> None:
    """Begin to roll out a sealed release, with a new candidate. It takes the place of the build that made it."""
    target, policy, wanted = release.target, POLICIES[kind], draft.record.intent.wanted
    proves_by = target.readiness
    if policy.origin is Origin.ADMITTED:
        proves_by = readiness.strategy(target.readiness).when_admitted(target)
    writes_at_once = target.stateful and not waits_for_lease(target, proves_by)
    phases = policy.fence_first_phases if writes_at_once else policy.phases
    rollout = Rollout(
        id=_issue_id(draft),
        kind=kind,
        timer=timer_for(draft, target, phases[0]),
        release=release,
        readiness=proves_by,
        phases=phases,
        requests=requests,
        uncounted=uncounted,
        overrides=wanted.digest if wanted and policy.origin is Origin.PREVIOUS else None,
        remarks=remarks,
    )
    launches = draft.record.launches
    launch = Launch(rollout.id, launches.serial, release.directory_id, writer=target.stateful, workload=target.workload)
    candidate = Candidate(launch=launch, rollout_id=rollout.id)
    draft.change(draft.record.rollouts.putting(rollout), launches.adding(candidate))
    for remark in remarks:
        draft.note(EventKind.REMARK, remark)


def timer_for(draft: Draft, target: Target, phase: Phase) -> Timer:
    """Return the timer of a phase that begins now. Fencing's also allows for the stops that it waits for."""
    deadline = draft.now + target.deadline(phase)
    if phase is Phase.FENCING:
        deadline = max(deadline, fence.latest_end(draft, target))
    return Timer(phase, entered=draft.now, deadline=deadline)


def _issue_id(draft: Draft) -> str:
    """Take the record's next serial, and return a new id.

    The serial makes it unique in this record, and the clock among all records. It says nothing of any content,
    and has the form of a digest only because Idunn's records require that.
    """
    serial = draft.record.launches.serial + 1
    draft.change(draft.record.launches.with_serial(serial))
    seed = f"{draft.record.name} {serial} {draft.clock}"
    return codec.digest(seed.encode())
