"""The dry run: reads the home and the bindings, changes nothing, and describes the forecast."""

import contextlib
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from reconciler.desired import apply_recipe, display
from reconciler.desired import settings as host_settings
from reconciler.errors import Refusal, describe
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.build import Repository, Tree
from reconciler.model.events import EventKind
from reconciler.model.facts import Desired, Errored, Request, Result, Succeeded
from reconciler.model.record import Record, Takedown
from reconciler.model.target import ANY_HOST, Listener, Target
from reconciler.observed import host, preflight, probes
from reconciler.observed.observer import Observer
from reconciler.observed.releases import comparing, sources
from reconciler.operate import forecast
from reconciler.operate.survey import Survey
from reconciler.status import notices, report
from reconciler.store.context import Context

MAX_NAMED_FILES = 5


def preview(context: Context) -> dict[str, Any]:
    home, survey = context.home, Survey(context)
    records, resolution, now = survey.records, survey.resolution, survey.clock.now()
    settings = host_settings.read(home.settings)
    observer = Observer(home)
    futures, gateway_facts = {}, host.GatewayFactsByKey()
    for name, desired in sorted(resolution.desired.items()):
        if name not in records.damaged:
            record = records.whole.get(name) or Record(name)
            observed = host.observe(observer, record, desired.target, gateway_facts)
            futures[name] = forecast.Future(record, _resumed(desired, record), observed, now)

    unseen: set[str] = set()

    def examine(action: actions.Action) -> Result:
        try:
            # A release that is yet to be sealed was judged by its source.
            if isinstance(action, actions.Preflight) and action.sealed is None:
                preflight.check(action, home, settings)
            elif isinstance(action, actions.Compare):
                return Succeeded(probes.compare(home, action))
            elif isinstance(action, actions.Fetch) and action.target.source:
                return Succeeded(_fetched(action.target, action.target.source, home, unseen))
        except (Refusal, OSError) as error:
            return Errored(describe(error))
        return Succeeded()

    steps = forecast.forecast(futures, examine)
    described, explained = [], set()
    for step in steps:
        description = _describe(step, home, records.whole)
        if step.target not in explained and (changes := _changes(step, home, records.whole.get(step.target))):
            explained.add(step.target)
            description |= changes
        described.append(description)
    pending = {action["target"] for action in described}
    foreseen = {name: future.record for name, future in futures.items()}
    pending |= {name for name, record in foreseen.items() if _differs_from_binding(record, foreseen)}
    notes = [{"target": name, "message": message} for name, future in futures.items() for message in _outlook(future)]
    acting = {step.target for step in steps}
    for name in futures.keys() & records.whole.keys() - acting:
        standing = _standing(observer, records.whole[name], resolution.desired[name], foreseen)
        notes += [{"target": name, "message": message} for message in standing]
    notes += [{"target": name, "message": report.damage(name, why)} for name, why in records.damaged.items()]
    notes += [{"target": name, "message": "its recipe is not fetched yet, so its plan is a guess"} for name in unseen]
    return {
        "actions": described,
        "reloads": sum(action["reloads"] for action in described),
        "pending": sorted(pending),
        "notes": sorted(notes, key=lambda note: note["target"]),
        "failing": sorted(name for name, future in futures.items() if _failures(future)),
        "rejected": [problem.as_json() for problem in resolution.rejected],
    }


def _fetched(target: Target, source: Tree | Repository, home: Home, unseen: set[str]) -> Target:
    if recipe := sources.peek(source, target.name, home):
        return apply_recipe.complete(target, recipe, sources.UNKNOWN)
    unseen.add(target.name)
    return replace(target, source=None)


def _resumed(desired: Desired, record: Record) -> Desired:
    """A real run begins by ending a `down --all`."""
    if record.intent.takedown is not Takedown.HALT:
        return desired
    return replace(desired, requests=(Request("resume", record.requests.last_id + 1),))


def _failures(future: forecast.Future) -> list[str]:
    return [note.message.partition("\n")[0] for note in future.notes if note.kind is EventKind.FAILED]


def _outlook(future: forecast.Future) -> Iterator[str]:
    record = future.record
    yield from (note.message for note in future.notes if note.kind is EventKind.REMARK)
    if failures := _failures(future):
        yield re.sub(r"^the (\w+) failed", r"the \1 would fail", failures[0])
    elif record.accounting.waiting:
        yield f"waits for {record.accounting.waiting.what}"
    elif record.rollouts.failure:
        cause = record.rollouts.failure.cause.text.splitlines()[0]
        yield f"it is not deployed again until its binding changes or `up` asks: {cause}"


def _differs_from_binding(record: Record, records: Mapping[str, Record]) -> bool:
    """Whether the target would still not run what its binding says, after all that can be done by itself."""
    if record.intent.wanted is None or record.intent.withdrawn:
        return False
    behind = record.releases.admitted is None or record.releases.admitted.target.digest != record.intent.wanted.digest
    return bool(behind or record.state.hold or notices.is_rolled_back(record) or notices.stale_urls(record, records))


def _standing(observer: Observer, record: Record, desired: Desired, records: Mapping[str, Record]) -> list[str]:
    """What there is to say of a target that nothing would be done to."""
    if record.intent.takedown is Takedown.DOWN and record.intent.wanted:
        return [f"it is down until its binding changes or `reconcile up {record.name}` asks"]
    if record.intent.takedown is Takedown.SHARED and record.intent.wanted:
        return [f"it shares files with the original of this home, and is down until `reconcile up {record.name}`"]
    found = notices.about(observer, record, desired, records)
    if desired.target and desired.target.directory and not os.path.isdir(desired.target.directory):
        found.append(f"its directory {desired.target.directory} is gone; put it back before the next deploy")
    elif (
        record.releases.admitted
        and desired.target
        and not (record.releases.rolled_back_from or record.intent.withdrawn)
    ):
        with contextlib.suppress(Refusal, OSError):
            if changed := comparing.changed_files(observer.home, desired.target, record.releases.admitted):
                found.append(
                    f"{_files_changed(changed)} since it was deployed; `reconcile up {record.name}` ships them"
                )
    return found


def _changes(step: forecast.PlannedAction, home: Home, record: Record | None) -> dict[str, Any]:
    """For the first step of a deploy: how its binding and its files differ from the admitted release's."""
    action, admitted = step.action, record.releases.admitted if record and record.releases.admitted else None
    if isinstance(action, actions.Seal):
        target, keeps_files = action.target, False
    elif isinstance(action, actions.Start) and admitted and action.release.id != admitted.id:
        target, keeps_files = action.release.target, action.release.directory_id == admitted.directory_id
    else:
        return {}
    before, after = display.compare(admitted.target if admitted else None, target)
    changes: dict[str, Any] = {"diff": _unified(before, after, target.file)}
    if admitted and not keeps_files:
        changes["files"] = comparing.changed_files(home, target, admitted)
        if changes["files"]:
            changes["reason"] = f"{action.reason}, and {_files_changed(changes['files'])}"
        elif target.source or target.build:
            changes["reason"] = f"{action.reason}; it is built from its source as that is now, so its files may change"
    return changes


def _files_changed(paths: list[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED_FILES} more" if len(paths) > MAX_NAMED_FILES else ""
    return f"its files changed ({', '.join(paths[:MAX_NAMED_FILES])}{more})"


def _describe(step: forecast.PlannedAction, home: Home, records: Mapping[str, Record]) -> dict[str, Any]:
    action, changes, reloaded = step.action, "", None
    if isinstance(action, actions.OnRoute) and step.found:
        wanted, listener = action.membership, action.membership.listener
        if isinstance(action, actions.Select):
            before, after = (_selectors(listener, each) for each in (step.found.selectors, wanted.selectors))
            changes = _unified(before, after, "selectors")
        elif step.found.fragment or not listener.shareable:
            # The first fragment of an embedded HTTP gateway is the same for everybody, and says nothing.
            changes = _unified(step.found.fragment or "", wanted.fragment, home.fragment(listener))
        reloaded = listener if isinstance(action, actions.Reload) else None
    elif isinstance(action, actions.Withdraw) and action.listener.host_nginx:
        reloaded = action.listener
    return {
        "target": step.target,
        "kind": action.kind,
        "reason": _unnumbered(action.reason),
        "diff": _unnumbered(changes),
        "files": [],
        "reloads": int(reloaded is not None),
        "disturbs": sorted(_disturbed(reloaded, records)) if reloaded else [],
    }


def _disturbed(reloaded: Listener, records: Mapping[str, Record]) -> set[str]:
    """A reload moves every UDP flow of that nginx, and closes its idle keep-alive connections."""
    unit = reloaded.host_nginx.reload_unit if reloaded.host_nginx else None
    return {
        f"the {'UDP flows' if listener.driver == 'udp' else 'keep-alive connections'} of {name} at {listener.address}"
        for name, record in records.items()
        for listener in record.routing.listeners
        if listener.driver != "tcp"
        and (listener.key == reloaded.key or (listener.host_nginx and listener.host_nginx.reload_unit == unit))
    }


def _selectors(listener: Listener, selectors: Mapping[str, str | None]) -> str:
    return "".join(
        f"{listener.address if name == ANY_HOST else name} -> {backend}\n"
        for name, backend in selectors.items()
        if backend
    )


def _unified(before: str, after: str, name: str) -> str:
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), name, name, n=2))


def _unnumbered(text: str) -> str:
    return re.sub(rf"(?<=[\d\]]):{forecast.NEW_PORT}\b", ":<new port>", text)
