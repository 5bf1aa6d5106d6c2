"""The steps of a deploy before it has a release: check, fetch, choose providers, and find or seal its files.

A release is known by its content. If a kept one has the same files and binding, the deploy launches
that, and the history gains no entry. After a `rollback`, an edit of the binding applies to the files
that were returned to, for as long as the source still holds the files that were left.
"""

from dataclasses import replace

from reconciler.diff import candidate, providers, transitions, writers
from reconciler.diff.draft import Draft
from reconciler.model import actions
from reconciler.model.facts import Comparison
from reconciler.model.record import Build, Record, Release
from reconciler.model.target import Target
from reconciler.wording import short


def advance(draft: Draft, build: Build) -> str:
    """Do the build's present step, and return what it waits for. Raises `Failed`."""
    record = draft.record
    if build.step == "preflight":
        return _preflight(draft, build)
    if build.id not in record.releases and build.step in ("fetch", "seal"):
        # Nothing goes on disk that a stored record could not find again.
        if not draft.observed.unwritable:
            draft.update(releases={**record.releases, build.id: build.target.workload})
        return str(draft.brake("deployment"))
    steps = {"fetch": _fetch, "providers": _choose_providers, "compare": _compare, "seal": _seal}
    return steps[build.step](draft, build)


def _preflight(draft: Draft, build: Build) -> str:
    """It runs before the source is fetched, and again on what the recipe adds."""
    target, admitted = build.target, draft.record.admitted
    if admitted is None or admitted.release.target.digest != target.digest:
        candidate.require_reload_budget(draft, target)
    if candidate.outcome(draft, actions.Preflight(build.id, target, draft.record.listeners, reason="deploy")):
        transitions.put(draft, replace(build, step="fetch" if target.source and not target.build else "providers"))
    return "the preflight checks"


def _fetch(draft: Draft, build: Build) -> str:
    admitted, left = draft.record.admitted, _files_to_avoid(draft.record, build)
    instead = admitted.release.target if admitted and left else None
    fetch = actions.Fetch(build.id, build.target, left, instead, reason="to select and freeze its source")
    fetched = candidate.outcome(draft, fetch)
    if fetched and isinstance(fetched.value, Target):
        transitions.put(draft, replace(build, step="preflight", target=fetched.value))
    return "its source"


def _choose_providers(draft: Draft, build: Build) -> str:
    target = build.target
    if user := writers.in_use(draft, target):
        if writers.is_being_vacated(draft, target):
            return f"its state directory: {user}, which is stopping"
        raise candidate.Failed(f"{user}; take that down, or give each its own `state_root`")
    if obstacle := providers.conflict(draft, target) or providers.cycle(draft):
        raise candidate.Failed(obstacle)
    chosen = providers.select(draft, target)
    if isinstance(chosen, str):
        return chosen
    transitions.put(draft, replace(build, step="compare", providers=chosen))
    return "its providers"


def _compare(draft: Draft, build: Build) -> str:
    record, target = draft.record, build.target
    alike = tuple(release for release in record.kept_releases() if _same_inputs(release.target, target))
    left = _files_to_avoid(record, build)
    found = Comparison()
    if alike or left:
        result = candidate.outcome(draft, actions.Compare(build.id, target, alike, left, reason="deploy"))
        if result is None:
            return "its files to be compared with the kept releases"
        found = result.value if isinstance(result.value, Comparison) else found
    same = next((release for release in alike if release.id == found.same_as), None)
    if found.holds_left_files and record.admitted:
        remark = "it keeps the files that the rollback returned to; `reconcile up` ships the source's"
        _launch(draft, build, _on_admitted_files(record, record.admitted.release, build), remark)
    elif same and build.if_changed and _already_runs(record, same, build):
        transitions.end_unchanged(draft, build)
    elif same:
        _launch(draft, build, replace(same, target=target, providers=build.providers))
    else:
        transitions.put(draft, replace(build, step="seal"))
    return "its files"


def _seal(draft: Draft, build: Build) -> str:
    if sealed := candidate.outcome(draft, _sealing(draft.record, build)):
        _launch(draft, build, Release(build.id, build.target, build.id, str(sealed.value), build.providers))
    return "the release to be built" if build.target.build else "the release to be sealed"


def _sealing(record: Record, build: Build) -> actions.Seal:
    target, inputs = build.target, (build.target.build, build.target.workload.release_root)
    built = [
        release
        for release in record.kept_releases()
        if (release.target.build, release.target.workload.release_root) == inputs
    ]
    if target.build and built:
        returned_to = bool(_files_to_avoid(record, build)) and built[0] is record.kept_releases()[0]
        reason = f"from release {short(built[0].id)}, as its inputs are unchanged"
        return actions.Seal(build.id, target, built[0], shares_only=returned_to, reason=reason)
    reason = "the binding changed" if record.admitted else "nothing is admitted yet"
    like = record.admitted.release if record.admitted and not target.build else None
    return actions.Seal(build.id, target, like, reason="it was asked for" if build.requests else reason)


def _launch(draft: Draft, build: Build, release: Release, *remarks: str) -> None:
    """Begin the rollout. Those who asked for an earlier deploy wait on, if this one has the files that it had."""
    requests = build.requests
    for earlier in build.superseded:
        if earlier.files == release.files:
            requests += earlier.requests
        else:
            draft.reply(earlier.requests, f"{draft.record.name}: a deploy of newer files superseded this one", ok=False)
    if inheritance := writers.inheritance(draft, release.target):
        remarks += (inheritance,)
    transitions.begin_rollout(draft, build.kind, release, requests, remarks=remarks)


def _files_to_avoid(record: Record, build: Build) -> tuple[str, ...]:
    """The files that a rollback left. Only a deploy that somebody asked for ships them again."""
    return () if build.requests else record.rolled_back_from


def _same_inputs(kept: Target, wanted: Target) -> bool:
    return (kept.digest, kept.build) == (wanted.digest, wanted.build)


def _already_runs(record: Record, release: Release, build: Build) -> bool:
    """Whether that release is running, as the same user and with the same addresses of its providers."""
    if not (record.admitted and record.running and record.admitted.release.id == release.id):
        return False
    endpoints = [provider.endpoint for provider in release.providers]
    return release.target.workload == build.target.workload and endpoints == [new.endpoint for new in build.providers]


def _on_admitted_files(record: Record, admitted: Release, build: Build) -> Release:
    """The edited binding on the admitted release's files, which stay where they are."""
    workload = replace(build.target.workload, release_root=admitted.target.workload.release_root)
    target = replace(build.target, workload=workload)
    twins = (
        release
        for release in record.kept_releases()
        if release.directory_id == admitted.directory_id and _same_inputs(release.target, target)
    )
    return Release(
        next((release.id for release in twins), build.id),
        target,
        admitted.directory_id,
        admitted.artifact,
        build.providers,
    )
