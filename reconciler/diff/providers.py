"""Both sides of a dependency: what a target offers, and which offers a deploy takes."""

import math

from reconciler.diff.draft import Draft
from reconciler.model.facts import Offer
from reconciler.model.target import SIGNING, Dependency, Provider, Target

CURRENT_INTERVALS = 2


def offer(draft: Draft) -> Offer:
    """Judged by the reconciler's own latest proof, and by nobody's word."""
    admitted, running = draft.record.admitted, draft.record.running
    declared = next(draft.record.targets(), draft.record.wanted)
    promised = declared.provides if declared else ()
    if not (admitted and running):
        return Offer("is not running", capabilities=promised, awaits=_awaited(draft))
    if running.degraded:
        return Offer(f"is degraded: {running.degraded.cause}", capabilities=promised)
    target, proof = admitted.plan.target, draft.observed.proofs.get(running.launch.id)
    endpoint, expected = target.route.endpoint if target.route else None, admitted.started.expected_digest
    if target.readiness == "worker":
        return Offer(None, math.inf, promised, endpoint, expected)
    if proof is None or proof.verdict != "ready":
        return Offer("has no current proof", capabilities=promised)
    signed = target.readiness in SIGNING
    until = proof.at + CURRENT_INTERVALS * target.challenge_seconds
    return Offer(None, until, proof.capabilities if signed else promised, endpoint, expected)


def select(draft: Draft, target: Target) -> tuple[Provider, ...] | str:
    """A provider for every dependency, or what has to be waited for."""
    chosen = []
    for dependency in target.dependencies:
        provider = _choose(draft, dependency)
        if isinstance(provider, str) and dependency.kind != "optional":
            return provider
        chosen.append(Provider(dependency) if isinstance(provider, str) else provider)
    return tuple(chosen)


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
        else:
            return Provider(dependency, name, offered.endpoint, offered.expected)
    if dependency.target:
        return f"its provider {problems[0] if problems else f'{dependency.target}, which has no binding'}"
    return f"a provider of {wants}: {'; '.join(problems) or 'no target offers it'}"
