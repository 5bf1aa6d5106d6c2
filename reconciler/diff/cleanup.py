"""Drains and stops launches that have left service, and prunes releases that nothing needs."""

from dataclasses import replace

from reconciler.diff import leases
from reconciler.diff.draft import Draft
from reconciler.model import actions
from reconciler.model.facts import StopReport
from reconciler.model.record import Build, Retiring
from reconciler.wording import count

LEFTOVER_SECONDS = 10.0
"""For the processes that a dead app left behind, as its restart may be waiting for them."""
MAX_DRAINING = 16
MAX_RETIRING = 32
"""Past these, the oldest lose their drain, and then their time to exit."""


def retire(draft: Draft) -> None:
    retiring = draft.record.retiring
    for index, each in enumerate(retiring):
        after = _retire_one(draft, each, newer=len(retiring) - index - 1)
        if after is not each:
            draft.update(retiring=retiring[:index] + ((after,) if after else ()) + retiring[index + 1 :])
            return


def prune(draft: Draft) -> None:
    record = draft.record
    if draft.observed.unwritable:
        return  # The stored record may still need what this one does not.
    needed = {release.directory_id for release in record.kept_releases()} | {
        launch.directory_id for launch in record.launches()
    }
    if isinstance(record.deploy, Build):
        needed.add(record.deploy.id)
    for directory_id, workload in record.releases.items():
        if directory_id not in needed and draft.achieve(
            actions.Prune(directory_id, workload, reason="nothing needs it")
        ):
            draft.update(releases={key: kept for key, kept in record.releases.items() if key != directory_id})
            return


def _retire_one(draft: Draft, retiring: Retiring, *, newer: int) -> Retiring | None:
    launch = retiring.launch
    if retiring.gone:
        return None if leases.revoke(draft, launch) else retiring
    process = draft.observed.processes.get(launch.id)
    alive = process is not None and process.alive
    if retiring.kill_at is None:
        draining = alive and newer < MAX_DRAINING and not draft.due(retiring.drain_until)
        if draining and not draft.result(actions.AwaitIdle(launch, reason="it has left the route")):
            draft.wait("the old launch's connections to end", retiring.drain_until)
            return retiring
        return replace(retiring, kill_at=draft.now + (launch.workload.stop_seconds if alive else LEFTOVER_SECONDS))
    hurried = newer >= MAX_RETIRING
    grace = 0 if hurried else max(retiring.kill_at - draft.now, 0)
    stop = actions.Stop(launch, grace, retiring.listener, hurried, reason=f"launch {launch.serial} has left service")
    if result := draft.achieve(stop):
        if isinstance(result.value, StopReport):
            _report(draft, stop, result.value)
        return replace(retiring, gone=True)
    if not draft.failure(stop):
        draft.wait(f"launch {launch.serial} to exit after SIG{launch.workload.stop_signal}", retiring.kill_at)
    return retiring


def _report(draft: Draft, stop: actions.Stop, report: StopReport) -> None:
    """Tell of whatever the stop may have lost."""
    launch = stop.launch
    if report.open_connections:
        connections = count(report.open_connections, "connection")
        fate = "closed" if stop.listener and stop.listener.driver == "tcp" else "cut, unless the app saw them through"
        draft.note("cut", f"launch {launch.serial} still had {connections} when its drain ended; they were {fate}")
    if report.killed:
        why = f"it outlasted its time after SIG{launch.workload.stop_signal}; see `stop_signal` and `stop_seconds`"
        why = f"more than {MAX_RETIRING} launches were waiting to stop" if stop.hurried else why
        draft.note("killed", f"launch {launch.serial} got SIGKILL, as {why}: {', '.join(report.killed[:8])}")
