"""Judges a state directory by its own word on who wrote it last, so that an old or lost store cannot mislead.

What cannot be verified counts as written by another release.
"""

from reconciler.diff import transitions
from reconciler.diff.draft import Draft
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.facts import StateDirectory
from reconciler.model.record import Generation, Hold, Inquest, Release, Rollout, Running
from reconciler.model.target import SIGNING, Target
from reconciler.wording import short


def check(draft: Draft) -> None:
    """Keep the admitted release from starting on what another may have written."""
    record, admitted = draft.record, draft.record.admitted
    if admitted is None or not admitted.release.target.stateful or record.hold or record.withdrawn:
        return
    if isinstance(record.deploy, Inquest) or (isinstance(record.deploy, Rollout) and record.deploy.owns):
        return  # The deploy answers for what its own candidate writes.
    writer = state_of(draft, admitted.release.target).writer
    if writer and writer.release == admitted.release.id and writer.launch != record.known_writer:
        draft.update(known_writer=writer.launch)
    elif isinstance(admitted.life, Running):
        _keep_writer_file(draft, admitted, admitted.life)
    elif doubt := _doubt(draft, admitted.release):
        if record.restart:
            transitions.abort(draft, record.restart, "its state is in doubt", blame=False)
        cause = f"{doubt}\n{transitions.way_out(record.name)}"
        draft.update(hold=Hold(cause))
        draft.note("failed", cause)
        transitions.answer_awaiting(draft, "restart", f"{record.name}: {cause}", ok=False)


def remember_roots(draft: Draft) -> None:
    for target in draft.record.targets():
        root = target.workload.state_root
        if root and root not in draft.record.state_roots:
            draft.update(state_roots=(*draft.record.state_roots, root))


def accept(draft: Draft, target: Target) -> None:
    """Take the state as it is now for one that the admitted release may start on."""
    writer = state_of(draft, target).writer
    draft.update(known_writer=writer.launch if writer else None)


def state_of(draft: Draft, target: Target) -> StateDirectory:
    return draft.observed.states.get(target.workload.state_root, StateDirectory())


def may_read(draft: Draft, release: Release) -> bool:
    """Whether an earlier release is known to understand its state as it is now."""
    state, found = release.target.state, state_of(draft, release.target)
    if state is None:
        return True
    if found.writer:
        return found.writer.release == release.id or (state.declared and found.writer.generation == state.generation)
    later = [kept.target.state for kept in draft.record.kept_releases() if kept.target.stateful]
    alike = all(other and other.declared and state.declared and other.generation == state.generation for other in later)
    return found.empty or alike


def in_use(draft: Draft, target: Target) -> str | None:
    """Say who else is writing to the target's state directory, if anybody is."""
    found = state_of(draft, target)
    if not (target.stateful and found.in_use):
        return None
    user = f"the target {found.writer.target}" if found.writer else "another target"
    elsewhere = " of another home" if found.writer and found.writer.target == target.name else ""
    return f"{Home(draft.observed.home).state(target)} is in use by {user}{elsewhere}"


def is_being_vacated(draft: Draft, target: Target) -> bool:
    """Whether the one who uses the target's state directory is another target here, and is stopping."""
    writer = state_of(draft, target).writer
    offer = draft.observed.offers.get(writer.target) if writer and writer.target != target.name else None
    return offer is not None and offer.stopping


def inheritance(draft: Draft, target: Target) -> str | None:
    """A remark for a deploy that starts on data which the admitted release did not leave there."""
    found, admitted = state_of(draft, target), draft.record.admitted
    path = Home(draft.observed.home).state(target)
    incumbent = admitted.release.target if admitted else None
    own = incumbent and incumbent.state and incumbent.workload.state_root == target.workload.state_root
    if target.state is None or found.empty or own:
        return None
    author = f", which an earlier launch of {found.writer.target} wrote" if found.writer else ""
    return f"it takes over the existing state in {path}{author}"


def _doubt(draft: Draft, release: Release) -> str | None:
    found, known = state_of(draft, release.target), draft.record.known_writer
    path = Home(draft.observed.home).state(release.target)
    if found.writer is None:
        return f"Nothing says which release last wrote {path}." if known and not found.empty else None
    if found.writer.launch == known:
        return None
    author = f"release {short(found.writer.release)} of {found.writer.target}"
    return f"{path} was last written by {author}, not by the admitted {short(release.id)}."


def _keep_writer_file(draft: Draft, admitted: Generation, running: Running) -> None:
    target = admitted.release.target
    writes = running.launch.lease is not None or target.readiness not in SIGNING
    if writes and state_of(draft, target).writer is None:
        draft.ensure(
            actions.RecordWriter(running.launch, admitted.release, reason="its state does not say who writes it")
        )
