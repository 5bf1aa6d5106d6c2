"""Who waits for whom."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from reconciler.desired.problems import Finding
from reconciler.model.record import Record
from reconciler.model.target import Target

Graph = Mapping[str, Collection[str]]


def needs(targets: Iterable[Target]) -> dict[str, Collection[str]]:
    targets = list(targets)
    providers = defaultdict(list)
    for target in targets:
        for capability in target.provides:
            providers[capability.identity].append(target.name)
    return {
        target.name: {
            name
            for each in target.dependencies
            if each.kind != "optional" and not each.external
            for name in ([each.target] if each.target else providers[each.wants.identity])
            # A target's own running version may provide for its next.
            if each.target or name != target.name
        }
        for target in targets
    }


def cycles(graph: Graph) -> Iterator[list[str]]:
    """Disjoint cycles, each as a path that ends where it starts."""
    graph = {name: others for name, others in graph.items() if others}
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle: list[str] = error.args[1][::-1]
            yield cycle
            graph = {name: others for name, others in graph.items() if name not in cycle}
        else:
            return


def finding(member: Target, cycle: list[str]) -> Finding:
    key = () if member.source else ("run", "needs")
    return Finding(key, f"its dependencies form a cycle: {' -> '.join(cycle)}", "break it")


def stages(graph: Graph) -> list[list[str]]:
    """The graph's own names, each in a later group than its providers. A cycle's members come first."""
    cyclic = {name for cycle in cycles(graph) for name in cycle}
    sorter = graphlib.TopologicalSorter({name: () if name in cyclic else graph.keys() & graph[name] for name in graph})
    sorter.prepare()
    found = []
    while ready := sorted(sorter.get_ready()):
        found.append(ready)
        sorter.done(*ready)
    return found


def stopping_stages(records: Mapping[str, Record]) -> list[list[str]]:
    """The records' names, each running provider in a later group than those that use it."""
    dependents: dict[str, set[str]] = {name: set() for name in records}
    for name, record in records.items():
        releases = (*record.releases.kept[:1], *(rollout.release for rollout in record.rollouts.sealed))
        for provider in (provider.name for release in releases for provider in release.providers if provider.name):
            if provider in records and provider != name and records[provider].launches.serving:
                dependents[provider].add(name)
    return stages(dependents)
