"""Looks after the admitted incarnation. Only its death restarts it; a failed proof only marks it."""

import math
import zlib
from dataclasses import replace

from reconciler.diff import leases, providers, transitions, writers
from reconciler.diff.draft import Draft
from reconciler.model import actions, ledger
from reconciler.model.facts import Proof, Via
from reconciler.model.ledger import Budget
from reconciler.model.record import Degraded, Generation, Inquest, Rollout, Running, Stopped
from reconciler.model.target import Target

SLOTS = 6
PROVIDER_SECONDS = 60.0
"""How long a start after a reboot waits for the providers that are starting too."""


def notice_death(draft: Draft) -> None:
    record = draft.record
    held = record.hold.candidate if record.hold else None
    if held and (process := draft.observed.processes.get(held.id)) and not process.alive:
        transitions.stop_held_candidate(draft)
    running = record.running
    process = draft.observed.processes.get(running.launch.id) if running else None
    if not (record.admitted and running and process) or process.alive:
        return
    rebooted = process.host_restarted
    cause = "the host restarted" if rebooted else f"the app {process.ending}"
    draft.note("died", cause)
    transitions.demote(
        draft, cause + transitions.output(draft, running.launch), free=rebooted, drain=None, cold=rebooted
    )


def begin_restart(draft: Draft) -> None:
    record, admitted = draft.record, draft.record.admitted
    owned = isinstance(record.deploy, Inquest) or (isinstance(record.deploy, Rollout) and record.deploy.owns)
    if record.hold and not record.deploy:
        draft.wait("an operator", blocked=True)
    if not admitted or isinstance(admitted.life, Running) or owned:
        return
    if record.restart or record.hold or record.withdrawn:
        return
    stopped: Stopped = admitted.life
    if stopped.parked and record.deploy and record.deploy.timer.paused_at is None:
        return
    allowed = draft.now if stopped.free else record.ledger.due(Budget.RESTART, since=stopped.since)
    patience = stopped.since + PROVIDER_SECONDS
    if brake := draft.brake("lifecycle"):
        draft.wait(brake, blocked=True)
    elif user := writers.in_use(draft, admitted.release.target):
        draft.wait(f"its state directory: {user}", blocked=True)
    elif stopped.cold and (provider := providers.starting(draft, admitted.release)) and not draft.due(patience):
        draft.wait(f"its provider {provider} to start first", patience)
    elif draft.due(allowed):
        transitions.begin_rollout(draft, "continuity", admitted.release, free=stopped.free)
    else:
        draft.wait("the next restart", allowed, blocked=True)


def watch(draft: Draft) -> None:
    admitted, running, deploy = draft.record.admitted, draft.record.running, draft.record.deploy
    if not (admitted and running):
        return
    leases.keep(draft, running.launch, admitted.release)
    target = admitted.release.target
    # From Fencing on, the route may lead to the candidate, and an answer from that proves nothing here.
    if target.readiness == "worker" or (isinstance(deploy, Rollout) and deploy.owns):
        return
    proof = draft.observed.proofs.get(running.launch.id)
    if (
        proof
        and proof.verdict == "warming"
        and proof.via == "odin"
        and running.launch.writer
        and not running.launch.lease
    ):
        # An unrouted restart did not wait for Odin, so this is the first proof that a lease can name.
        leased = replace(running, launch=leases.issue(draft, running.launch, proof))
        draft.update(admitted=replace(admitted, life=leased))
        return
    if proof and _judge(draft, admitted, running, proof):
        return
    if proof is None or draft.due(_next_challenge(draft, target, running, proof)):
        via: Via = "stable" if target.route else "odin"
        mark = draft.record.mark(running.launch)
        challenge = actions.Challenge(running.launch, target, target.readiness, via, mark=mark, reason="supervision")
        draft.ask(challenge, routine=proof is not None)


def _judge(draft: Draft, admitted: Generation, running: Running, proof: Proof) -> bool:
    """Record a change of health, and say whether there was one."""
    was = running.degraded
    if proof.verdict == "ready":
        degraded = None
    elif was and proof.at <= was.at:
        degraded = was
    else:
        degraded = Degraded(was.failures + 1 if was else 1, proof.at, proof.detail)
    if degraded == was:
        return False
    if not (was and degraded):
        draft.note("degraded" if degraded else "recovered", proof.detail)
    draft.update(admitted=replace(admitted, life=replace(running, degraded=degraded)))
    return True


def _next_challenge(draft: Draft, target: Target, running: Running, proof: Proof) -> float:
    interval, degraded = target.challenge_seconds, running.degraded
    if degraded:
        used = draft.record.ledger
        repaired = max((*used[Budget.GATEWAY].times, *used[Budget.REPAIR].times), default=-math.inf)
        backoff = degraded.at + ledger.backoff(interval, degraded.failures)
        return repaired if repaired > proof.asked else backoff
    # Targets are spread over the interval, but in a few slots: a challenge on a cold cache costs twice as much.
    offset = zlib.crc32(target.name.encode()) % SLOTS / SLOTS * interval
    return offset + (math.floor((proof.at - offset) / interval + 1e-6) + 1) * interval
