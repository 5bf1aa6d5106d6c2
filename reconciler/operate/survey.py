"""What the store and the bindings say, for commands that read them with no loop's help."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.desired import display, ordering, to_target
from reconciler.desired.directory import Directory
from reconciler.desired.problems import RejectedFile
from reconciler.errors import Refusal, unknown_target
from reconciler.model.record import Record
from reconciler.observed.releases import sources
from reconciler.status import report
from reconciler.status.shapes import Status
from reconciler.store import loading
from reconciler.store.context import Context
from reconciler.store.database import Records, Store

PROFILE = "profile:"


class Survey:
    def __init__(self, context: Context, *, required: bool = True) -> None:
        with contextlib.closing(context.open(writable=False)) as store:
            loaded = loading.load(context.home, store)
            self.records, self.clock = Records(loaded.records, loaded.damaged), loaded.clock
            self.resolution = _scanned(context, store, required=required).resolve(loaded.records)


def status(context: Context) -> Status:
    found = Survey(context, required=False)
    views = {
        name: report.TargetView(record, found.resolution.desired[name]) for name, record in found.records.whole.items()
    }
    return report.status(
        context.home, views, found.records.damaged, found.resolution.rejected, found.clock.time(), loop=False
    )


def binding(context: Context, name: str) -> dict[str, Any]:
    directory = _bindings(context)
    targets = directory.targets()
    if target := targets.get(name):
        return display.with_defaults(sources.completed(target, context.home))
    problems = [each.problems for file, each in directory.entries.items() if to_target.default_name(file) == name]
    raise RejectedFile(problems[0]) if name in targets else Refusal(unknown_target(name, targets))


def stages(context: Context, selectors: Sequence[str]) -> list[list[str]]:
    """The targets that names and `profile:NAME`s select, or all, grouped so that providers come first."""
    if len(selectors) == 1 and not selectors[0].startswith(PROFILE):
        return [list(selectors)]
    known = _bindings(context).targets()
    chosen = set() if selectors else set(known)
    for selector in selectors:
        members = {
            name for name, each in known.items() if each and selector in (PROFILE + one for one in each.profiles)
        }
        if selector.startswith(PROFILE) and not members and selector not in known:
            raise Refusal(f"no binding lists {selector.removeprefix(PROFILE)} in its `profiles`")
        chosen |= members or {selector}
    targets = (sources.completed(target, context.home) for name in chosen if (target := known.get(name)))
    return ordering.stages(dict.fromkeys(chosen, ()) | ordering.needs(targets))


def dependents_first(context: Context, names: Sequence[str]) -> list[list[str]]:
    """The names in the order in which to stop them, going by what their admitted releases use."""
    if len(names) == 1:
        return [list(names)]
    with contextlib.closing(context.open(writable=False)) as store:
        records = store.records().whole
    return ordering.stopping_stages({name: records.get(name) or Record(name) for name in names})


@dataclass(frozen=True)
class Remains:
    paths: list[str]
    is_up: bool


def remains(context: Context, name: str) -> Remains:
    """What `purge` would delete. Raises Refusal if the target is unknown, or still has a binding."""
    found = Survey(context)
    record, desired = found.records.whole.get(name), found.resolution.desired.get(name)
    if desired and desired.presence in ("present", "rejected"):
        raise Refusal(f"{name} still has a binding; delete that first")
    on_disk = os.listdir(context.home.targets) if os.path.isdir(context.home.targets) else []
    if record is None and name not in on_disk:
        raise Refusal(unknown_target(name, [*found.records.whole, *on_disk]))
    linked = [os.path.realpath(state)] if os.path.islink(state := f"{context.home.target(name)}/state") else []
    paths = [context.home.target(name), *linked, *(record.state.roots if record else ())]
    return Remains(paths, is_up=record is not None and report.is_shown(record))


def _bindings(context: Context) -> Directory:
    with contextlib.closing(context.open(writable=False)) as store:
        return _scanned(context, store, required=True)


def _scanned(context: Context, store: Store, *, required: bool) -> Directory:
    """Unless they are `required`, the bindings are read only if the home or the command names them."""
    directory = Directory(context.directory(store, required=required), context.run_as)
    if required or context.known_directory(store) or context.bindings:
        directory.scan()
    return directory
