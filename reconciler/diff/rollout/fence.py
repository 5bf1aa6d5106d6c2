"""Which launches have to be gone before a candidate may take the target, and how long that can take."""

from reconciler.diff.draft import Draft
from reconciler.model.record import Draining, Launch, Stopping
from reconciler.model.target import Target

MARGIN = 15.0
"""For a kill to take effect, the lease to be revoked and the state to be fingerprinted."""


def must_precede(launch: Launch, target: Target) -> bool:
    """Whether the launch has to be gone before one of the target may take over. Either may write the state."""
    return target.stateful or launch.writer


def latest_end(draft: Draft, target: Target) -> float:
    """Return when a fence that begins now will have ended, even if each launch takes all its time."""
    admitted, launches = draft.record.releases.admitted, draft.record.launches
    kills = []
    if admitted and launches.serving and must_precede(launches.serving.launch, target):
        stop_seconds = launches.serving.launch.workload.stop_seconds
        kills.append(draft.now + admitted.target.handover_drain_seconds + stop_seconds)
    for state in launches.retiring:
        if not must_precede(state.launch, target):
            continue
        if isinstance(state, Draining):
            kills.append(max(state.until, draft.now) + state.launch.workload.stop_seconds)
        elif isinstance(state, Stopping):
            kills.append(state.kill_at)
        else:
            kills.append(draft.now)
    return max(kills) + MARGIN if kills else draft.now
