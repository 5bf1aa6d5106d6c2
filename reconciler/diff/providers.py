"""Both sides of a dependency: what a target offers, and which offers a deploy takes."""

import math

from reconciler.diff.draft import Draft
from reconciler.model import urls
from reconciler.model.facts import Offer
from reconciler.model.record import Release
from reconciler.model.target import SIGNING, Dependency, Provider, Target

CURRENT_INTERVALS = 2


def offer(draft: Draft) -> Offer:
    """Judged by the reconciler's own latest proof, and by nobody's word."""
    admitted, running = draft.record.admitted, draft.record.running
    declared = next(draft.record.targets(), draft.record.wanted)
    promised = declared.provides if declared else ()
    if not (admitted and running):
        record = draft.record
        starting = bool(record.starts_cold or record.restart or record.deploy) and not record.hold
        return Offer(
            "is not running",
            capabilities=promised,
            awaits=_awaited(draft),
            starting=starting,
            stopping=bool(record.withdrawn and record.retiring),
        )
    if running.degraded:
        return Offer(f"is degraded: {running.degraded.cause}", capabilities=promised)
    target, proof = admitted.release.target, draft.observed.proofs.get(running.launch.id)
    endpoint, expected = target.route.endpoint if target.route else None, admitted.started.expected_digest
    if target.readiness == "worker":
        return Offer(None, math.inf, promised, endpoint, expected)
    if proof is None or proof.verdict != "ready":
        return Offer("has no current proof", capabilities=promised)
    signed = target.readiness in SIGNING
    until = proof.at + CURRENT_INTERVALS * target.challenge_seconds
    return Offer(None, until, proof.capabilities if signed else promised, endpoint, expected, url=_url(draft, target))


def open_inner_listener(draft: Draft) -> None:
    """Give a target that is needed an address that works, if its route has none. It keeps that for good."""
    record = draft.record
    if draft.desired.needed and record.inner is None and any(map(urls.needs_inner, record.targets())):
        draft.update(inner=urls.inner_address(draft.observed.home, record.name))


def select(draft: Draft, target: Target) -> tuple[Provider, ...] | str:
    """A provider for every dependency, or what has to be waited for."""
    chosen = []
    for dependency in target.dependencies:
        provider = _choose(draft, dependency)
        if isinstance(provider, str) and dependency.kind != "optional":
            return provider
        chosen.append(Provider(dependency) if isinstance(provider, str) else provider)
    return tuple(chosen)


def starting(draft: Draft, release: Release) -> str | None:
    """A provider that the plan needs before its start, and that is on its way or has not been looked at yet."""
    for name in release.needed_at_start:
        if name not in draft.observed.offers or draft.observed.offers[name].starting:
            return name
    return None


def conflict(draft: Draft, target: Target) -> str | None:
    for name, offered in sorted(draft.observed.offers.items()) if target.conflicts else ():
        for capability in (each.capability for each in offered.capabilities if not offered.problem):
            if capability in target.conflicts:
                return f"it conflicts with {capability}, which {name} provides: {target.conflicts[capability]}"
    return None


def cycle(draft: Draft) -> str | None:
    """Recipes are read only as they are deployed, so a cycle among them first shows here."""
    path, name = [draft.record.name], _awaited(draft)
    while name and name not in path:
        path.append(name)
        name = draft.observed.offers[name].awaits if name in draft.observed.offers else None
    return f"its dependencies form a cycle: {' -> '.join([*path, path[0]])}; break it" if name == path[0] else None


def _url(draft: Draft, target: Target) -> str | None:
    inner = urls.inner_listener(draft.record, target)
    site = draft.observed.sites.get(inner.key) if inner else None
    listens = inner is None or (site is not None and site.running and any(site.selectors.values()))
    return urls.for_dependents(draft.record) if listens else None


def _awaited(draft: Draft) -> str | None:
    record = draft.record
    if record.admitted or not (record.deploy and record.awaits_providers):
        return None
    needed = (each for each in record.deploy.target.dependencies if each.kind != "optional")
    unmet = (list(_candidates(draft, each)) for each in needed if isinstance(_choose(draft, each), str))
    return next((names[0] for names in unmet if len(names) == 1), None)


def _candidates(draft: Draft, dependency: Dependency) -> dict[str, int]:
    """Those that offer it or promise to, with their capacities."""
    offers, wants = draft.observed.offers, dependency.wants
    if dependency.target:
        return {dependency.target: wants.capacity} if dependency.target in offers else {}
    offered = ((name, each) for name in sorted(offers) for each in offers[name].capabilities)
    return {name: each.capacity for name, each in offered if each.identity == wants.identity}


def _choose(draft: Draft, dependency: Dependency) -> Provider | str:
    if dependency.external:
        return Provider(dependency, *dependency.external)
    wants, problems = dependency.wants, []
    for name, capacity in _candidates(draft, dependency).items():
        offered = draft.observed.offers[name]
        if offered.problem or offered.until < draft.now:
            problems.append(f"{name}, which {offered.problem or 'has no current proof'}")
        elif capacity < wants.capacity:
            problems.append(f"{name}, which has capacity {capacity} of the {wants.capacity} needed")
        elif dependency.variable and offered.endpoint and not offered.url:
            problems.append(f"{name}, which does not listen for its dependents yet")
        else:
            return Provider(
                dependency, name, offered.url if dependency.variable else offered.endpoint, offered.expected
            )
    if dependency.target:
        return f"its provider {problems[0] if problems else f'{dependency.target}, which has no binding'}"
    return f"a provider of {wants}: {'; '.join(problems) or 'no target offers it'}"
