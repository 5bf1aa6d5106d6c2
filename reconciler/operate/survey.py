"""What the store and the bindings say, for commands that read them with no loop's help."""

import contextlib
from collections.abc import Sequence
from typing import Any

from reconciler.desired import lowering, ordering, showing
from reconciler.desired.directory import Directory
from reconciler.desired.document import Rejected
from reconciler.errors import Refusal, unknown_target
from reconciler.loop import report
from reconciler.loop.context import Context
from reconciler.loop.store import Store
from reconciler.observed import sources

PROFILE = "profile:"


class Survey:
    def __init__(self, context: Context, *, required: bool = True) -> None:
        with contextlib.closing(context.open(writable=False)) as store:
            self.records, self.clock = store.records(), store.clock()
            self.resolution = _scanned(context, store, required=required).resolve(self.records.whole)


def status(context: Context) -> dict[str, Any]:
    found = Survey(context, required=False)
    views = {name: report.View(record) for name, record in found.records.whole.items()}
    return report.status(views, found.records.damaged, found.resolution.rejected, found.clock.time(), loop=False)


def binding(context: Context, name: str) -> dict[str, Any]:
    directory = _bindings(context)
    targets = directory.targets()
    if target := targets.get(name):
        return showing.with_defaults(sources.completed(target, context.home))
    problems = [each.problems for file, each in directory.entries.items() if lowering.stem(file) == name]
    raise Rejected(problems[0]) if name in targets else Refusal(unknown_target(name, targets))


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


def _bindings(context: Context) -> Directory:
    with contextlib.closing(context.open(writable=False)) as store:
        return _scanned(context, store, required=True)


def _scanned(context: Context, store: Store, *, required: bool) -> Directory:
    """Unless they are `required`, the bindings are read only if the home or the command names them."""
    directory = Directory(context.directory(store, required=required), context.run_as)
    if required or store.setting("bindings") or context.bindings:
        directory.scan()
    return directory
