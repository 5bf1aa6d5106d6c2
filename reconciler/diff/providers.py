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
        return Offer("is not running", capabilities=promised)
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


def _choose(draft: Draft, dependency: Dependency) -> Provider | str:
    if dependency.external:
        return Provider(dependency, *dependency.external)
    wants, problems = dependency.wants, []
    for name, offered in sorted(draft.observed.offers.items()):
        capacities = [each.capacity for each in offered.capabilities if each.identity == wants.identity]
        if name != dependency.target and (dependency.target or not capacities):
            continue
        if offered.problem or offered.until < draft.now:
            problems.append(f"{name}, which {offered.problem or 'has no current proof'}")
        elif not dependency.target and capacities[0] < wants.capacity:
            problems.append(f"{name}, which has capacity {capacities[0]} of the {wants.capacity} needed")
        else:
            return Provider(dependency, name, offered.endpoint, offered.expected)
    if dependency.target:
        return f"its provider {problems[0] if problems else f'{dependency.target}, which has no binding'}"
    return f"a provider of {wants}: {'; '.join(problems) or 'no target offers it'}"
