"""Works out which targets wait for which, and so the order in which to start and stop them."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from reconciler.model.record import Record
from reconciler.model.target import Target

Graph = Mapping[str, Collection[str]]
"""For each name, the names that must go before it."""


def needs(targets: Iterable[Target]) -> dict[str, Collection[str]]:
    """Return each target's providers: those that it names, and those of these targets that have what it requires."""
    targets = list(targets)
    providers_of = defaultdict(set)
    for target in targets:
        for capability in target.provides:
            providers_of[capability.identity].add(target.name)
    graph: dict[str, Collection[str]] = {}
    for target in targets:
        providers = set()
        for dependency in target.dependencies:
            if dependency.kind == "optional" or dependency.external:
                continue
            if dependency.target:
                providers.add(dependency.target)
            else:
                # A target's own running release may provide for its next, so that is no cycle.
                providers |= providers_of[dependency.wants.identity] - {target.name}
        graph[target.name] = providers
    return graph


def cycles(graph: Graph) -> Iterator[list[str]]:
    """Yield cycles that have no name in common, each as a path that ends where it starts."""
    remaining = {name: others for name, others in graph.items() if others}
    while cycle := _any_cycle(remaining):
        yield cycle
        remaining = {name: others for name, others in remaining.items() if name not in cycle}


def stages(graph: Graph) -> list[list[str]]:
    """Group the graph's own names so that each comes later than those before it. A cycle's members come first."""
    in_cycles = set()
    for cycle in cycles(graph):
        in_cycles.update(cycle)
    sorter = graphlib.TopologicalSorter[str]()
    for name, others in graph.items():
        sorter.add(name)
        if name not in in_cycles:
            sorter.add(name, *(graph.keys() & others))
    sorter.prepare()
    groups = []
    while ready := sorted(sorter.get_ready()):
        groups.append(ready)
        sorter.done(*ready)
    return groups


def stopping_stages(records: Mapping[str, Record]) -> list[list[str]]:
    """Group the records' names so that a provider that is serving comes later than those that use it."""
    dependents: dict[str, set[str]] = {name: set() for name in records}
    for name, record in records.items():
        for provider in _providers_in_use(record):
            if provider in records and provider != name and records[provider].launches.serving:
                dependents[provider].add(name)
    return stages(dependents)


def _providers_in_use(record: Record) -> Iterator[str]:
    """Yield the providers of the newest release that was admitted, and of any that is being rolled out."""
    for release in (*record.releases.kept[:1], *(rollout.release for rollout in record.rollouts.sealed)):
        yield from (provider.name for provider in release.providers if provider.name)


def _any_cycle(graph: Graph) -> list[str] | None:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        _, cycle = error.args
        return list(reversed(cycle))  # graphlib lists each name before the one that waits for it.
    return None
