"""The invariants, but for the ninth, which is in `answers`. The figures are written out here on purpose."""

from dataclasses import replace

from reconciler import diff
from reconciler.model import actions
from reconciler.model.facts import Proof
from reconciler.model.record import Build, Rollout

CEILINGS = {
    "restarts": 30,
    "gateway restarts": 30,
    "reloads by deploys": 12,
    "reloads by rollbacks": 24,  # One for each deploy of this hour and the one before.
    "reloads by repair": 12,
    "reloads by withdrawals": 12,
}


def check_decision(world, inputs, decision):
    _note_consent(world, decision)
    _observation_never_actuates(inputs, decision)
    _every_phase_has_a_deadline(inputs, decision)
    _the_record_describes_what_runs(world, inputs, decision)
    _others_hold_up_only_a_deploy(inputs, decision)


def check_action(world, name, action, began):
    machine, record = world.machine, world.record(name)
    if action.budget and not world.disk_full:
        # 2. Failure never accelerates actuation.
        assert len(record.ledger[action.budget].recent(world.now)) <= CEILINGS[action.budget]
        recent = [each for each in world.done[-2000:] if each.time + 3600 > world.now and each.target == name]
        assert world.forgetful or sum(each.action.budget == action.budget for each in recent) < CEILINGS[action.budget]
        if isinstance(action, actions.Start) and not world.forgetful:
            _restarts_back_off(began, action, recent)
    match action:
        case actions.Reload(wanted):
            # 1. Only a difference on disk is a reason to reload.
            gateway = machine.gateways.get(wanted.listener.key)
            assert action.budget and (not gateway or gateway.unconfirmed or gateway.fragment != wanted.fragment)
        case actions.Challenge():
            # 3. A web app proves itself, and no restart waits for Odin.
            restarting = record.restart and record.restart.launch.id == action.launch.id
            assert action.via != "odin" or (action.target.readiness == "odin" and not restarting)
        case actions.Select(wanted):
            # 4. Traffic reaches only a launch that has proved itself.
            for app in machine.apps.values():
                assert app.proven or not app.alive or str(app.started.backend) not in wanted.selectors.values()
        case actions.Start():
            stored = world.stored[name]
            assert any(launch.id == action.launch.id for launch in stored.launches()), "no intent was stored"
            selected = {backend for gateway in machine.gateways.values() for _, backend in gateway.selectors.values()}
            assert not action.prefer or str(action.prefer) not in selected or action.launch.id in machine.apps
            if action.writes_at_once:
                _no_old_release_on_new_state(world, name, action.release.id)
        case actions.Stop():
            # 6. An abort removes its own launch and no other.
            assert action.launch.id not in {launch.id for launch in record.live_launches()}
        case actions.Revoke():
            assert action.launch.id not in machine.apps, "a lease was revoked before its holder had stopped"
        case actions.Grant():
            _no_old_release_on_new_state(world, name, action.release.id)
            assert any(launch.lease == action.launch.lease for launch in world.stored[name].launches())
            # 4. The lease rests on a second answer, asked for once the earlier holder was gone.
            answers, warming = machine.apps[action.launch.id].answers, action.launch.lease.warming
            assert warming != next(iter(answers)) and answers[warming] >= machine.fenced.get(name, 0), "a stale proof"


def check_machine(world):
    writers = [app.target.name for app in world.machine.apps.values() if app.writes]
    assert len(writers) == len(set(writers)), "two writers"


def _note_consent(world, decision):
    """A deploy, or a rollback that may, is the operator's word that its release can start on the state."""
    rollout, name = decision.record.deploy, decision.record.name
    if isinstance(rollout, Rollout) and rollout.target.stateful:
        accepted = any(world.answers.asked[number].request.accept_state for number in rollout.requests)
        consented = rollout.kind == "rollback" and (accepted or rollout.target.state.declared)
        if consented or rollout.kind in ("deploy", "redeploy"):
            world.vouched[name].add((rollout.release.id, len(world.machine.writes.get(name, ()))))


def _no_old_release_on_new_state(world, name, release):
    """8. A release that nobody has told to start on the state as it is, was the last to write it."""
    writes = world.machine.writes.get(name, [])
    vouched = (release, len(writes)) in world.vouched[name]
    assert vouched or writes[-1:] in ([], [release]), "the old release came back to another's state"


def _effects(decision):
    return [action for action in decision.actions if not isinstance(action, actions.Probe)]


def _restarts_back_off(now, start, recent):
    """2. No run of ten minutes, which alone ends a streak, fits between restarts that are closer than that."""
    others = [
        each.time for each in recent if each.action.kind == "start" and each.action.release.id != start.release.id
    ]
    since = max([now - 600, *others])  # Another release begins a new streak.
    counted = [each for each in recent if each.action.budget == start.budget and each.time > since]
    streak = {each.action.launch.id: each.began for each in counted}
    if streak and start.launch.id not in streak:
        assert now >= max(streak.values()) + min(5 * 2 ** (len(streak) - 1), 300), "a restart came early"


def _observation_never_actuates(inputs, decision):
    """1. Whatever the admitted launch had answered, the same things would be done."""
    desired, record, observed, now = inputs
    if record.running and (proof := observed.proofs.get(record.running.launch.id)):
        opposite = Proof(proof.via, now.time, now.time, "refused" if proof.verdict == "ready" else "ready", "")
        otherwise = replace(observed, proofs={**observed.proofs, record.running.launch.id: opposite})
        assert _effects(diff.diff(desired, record, otherwise, now)) == _effects(decision)


def _every_phase_has_a_deadline(inputs, decision):
    """5. It is fixed on entry, the target is woken for it, and the wait is named."""
    _, before, _, now = inputs
    after = decision.record
    for earlier, transaction in ((before.deploy, after.deploy), (before.restart, after.restart)):
        if transaction is None:
            continue
        timer = transaction.timer
        assert after.waiting and after.waiting.what
        if timer.paused_at is None:
            assert (
                now.time < decision.wake <= timer.deadline <= now.time + transaction.target.deadline(timer.phase) + 300
            )
        if earlier and _stage(earlier) == _stage(transaction) and earlier.timer.paused_at is None:
            assert timer.deadline == earlier.timer.deadline, "a deadline moved"
    for retiring in after.retiring[:-32]:
        # Only a kill that fails keeps the list above its bound.
        assert retiring.gone or retiring.kill_at is not None
    assert sum(rollout.owns for rollout in after.rollouts) <= 1


def _stage(transaction):
    """What one deadline belongs to. Only a restart is ever given another for the same phase."""
    if isinstance(transaction, Rollout):
        overdue = transaction.kind == "continuity" and transaction.overdue
        return transaction.launch.id, transaction.timer.phase, overdue
    return transaction.type, transaction.id if isinstance(transaction, Build) else transaction.launch


def _the_record_describes_what_runs(world, inputs, decision):
    """6. The admitted incarnation is a live, proven launch of the admitted release, and no launch is lost."""
    _, before, observed, _ = inputs
    record, name = decision.record, decision.record.name
    if record.running:
        app = world.machine.apps[record.running.launch.id]
        assert (
            app.alive
            and app.launch.directory_id == record.admitted.release.directory_id
            and app.started == record.admitted.started
        )
        assert "stable" in app.proven or not app.target.route, "it was admitted with its route unproven"
        assert not app.writes or not app.signs or app.lease.holder == app.launch.id
    elif before.running and observed.processes[before.running.launch.id].alive and not record.withdrawn:
        fencing = [rollout for rollout in record.rollouts if rollout.owns and rollout.kind != "continuity"]
        assert any(each.target.stateful or before.running.launch.writer for each in fencing), "the incumbent was lost"
    assert {app.launch.id for app in world.machine.of(name)} <= {launch.id for launch in record.launches()}
    restored = any(request.verb == "restore" for request in inputs[0].requests)
    if restored and record.admitted and not record.hold:
        world.vouched[name].add((record.admitted.release.id, len(world.machine.writes.get(name, ()))))


def _others_hold_up_only_a_deploy(inputs, decision):
    """7. With every other target gone, only a deploy that is choosing providers, or a cold start, would notice."""
    desired, record, observed, now = inputs
    life = decision.record.admitted.life if decision.record.admitted else None
    if (
        observed.offers
        and _effects(decision)
        and not (isinstance(record.deploy, Build) or getattr(life, "cold", False))
    ):
        assert _effects(diff.diff(desired, record, replace(observed, offers={}), now)) == _effects(decision)
