"""Brings the routes on disk to the wanted membership. Nothing here can see a proof."""

import math
from dataclasses import dataclass, replace

from reconciler.diff.draft import Draft
from reconciler.diff.outcomes import Failed
from reconciler.model import actions, urls
from reconciler.model.actions import Membership
from reconciler.model.codes import FailureCode, WaitCode
from reconciler.model.facts import Site
from reconciler.model.kinds import Kind
from reconciler.model.ledger import BOUNDS, Budget, Ledger
from reconciler.model.phases import Phase
from reconciler.model.record import Record, Started
from reconciler.model.target import ANY_HOST, Address, Listener, Target
from reconciler.nginx import fragments

NOTHING = Site()


@dataclass(frozen=True)
class Pending:
    """A route that is not yet as wanted."""

    failure: Failed | None
    """Why its last change failed, or cannot be made."""


def decide(wanted: Membership, found: Site, ledger: Ledger) -> list[actions.OnRoute]:
    """The only source of route writes and reloads. Selectors come first, and wait for no budget."""
    return [action for action in (_select(wanted, found), _load(wanted, found, ledger)) if action]


def converge(draft: Draft) -> None:
    record = draft.record
    wanted, listeners = memberships(record, draft.observed.home)
    if new := tuple(listener for listener in listeners if listener not in record.routing.listeners):
        # Nothing goes on disk that a stored record could not find again.
        if not draft.observed.unwritable:
            draft.change(record.routing.with_listeners(new))
        return
    leaving = [listener for listener in record.routing.listeners if listener not in listeners]
    for listener in leaving:
        _withdraw(draft, listener, wanted.get(listener.key))
    for key, membership in wanted.items():
        # Overlapping sockets cannot both be bound, so the old one goes first.
        displaced = any(old.key != key and _displaces(membership.listener, old) for old in leaving)
        for action in decide(membership, draft.observed.sites.get(key, NOTHING), record.accounting.ledger):
            if not displaced and _allowed(draft, action):
                draft.run_until_observed(action)


def pending(draft: Draft, target: Target) -> Pending | None:
    """Return how the target's route is not yet as wanted, if it is not."""
    wanted, _ = memberships(draft.record, draft.observed.home)
    ledger = draft.record.accounting.ledger
    for listener in target.listeners:
        for action in decide(wanted[listener.key], draft.observed.sites.get(listener.key, NOTHING), ledger):
            if failure := draft.failure_of(action):
                return Pending(Failed(FailureCode.ROUTE, failure.cause.text))
            spent = action.budget is not None and ledger.reopens(action.budget) > draft.now
            if spent and action.membership.deploying and action.key not in draft.observed.under_way:
                return Pending(_ceiling_reached(draft))
            return Pending(None)
    return None


def lack_of_reloads(draft: Draft, target: Target) -> Failed | None:
    """Return the failure if routing the target to a new port takes a reload, and deploys have used theirs."""
    known = draft.record.routing.listeners
    installs = any(listener.host_nginx and listener not in known for listener in target.listeners)
    reloads = installs or any(listener.driver != "http" for listener in target.listeners)
    if reloads and draft.record.accounting.ledger.reopens(Budget.DEPLOY) > draft.now:
        return _ceiling_reached(draft)
    return None


def leads_to(draft: Draft, backend: Address) -> bool:
    """Whether a selector of the target's still points at that address."""
    return any(str(backend) in site.selectors.values() for site in draft.observed.sites.values())


def last_repair(draft: Draft) -> float:
    """Return when the target's gateway was last started again or reloaded, to repair it."""
    ledger = draft.record.accounting.ledger
    return max((*ledger[Budget.GATEWAY].times, *ledger[Budget.REPAIR].times), default=-math.inf)


def _ceiling_reached(draft: Draft) -> Failed:
    ceiling = BOUNDS[Budget.DEPLOY].ceiling
    seconds = math.ceil(max(draft.record.accounting.ledger.reopens(Budget.DEPLOY) - draft.now, 0))
    text = f"deploys have used their {ceiling} reloads for this hour; one is free in {seconds} s"
    return Failed(FailureCode.RELOAD_CEILING, text)


def memberships(record: Record, home: str) -> tuple[dict[str, Membership], list[Listener]]:
    """The admitted route, overlaid with the route of a candidate that has reached Routing."""
    layers: list[tuple[Listener, Membership]] = []
    admitted, launches = record.releases.admitted, record.launches
    is_down = record.intent.withdrawn or (launches.outage is not None and launches.outage.taken_down)
    if admitted and launches.last_served and not is_down:
        layers += _layer(record, admitted.target, launches.last_served, home, live=launches.serving is not None)
    for rollout in record.rollouts.sealed:
        started = record.candidate(rollout).launch.started
        if rollout.reached(Phase.ROUTING) and started:
            deploying = rollout.kind is not Kind.RECOVERY
            top = _layer(record, rollout.target, started, home, live=True, deploying=deploying)
            top = [
                (listener, replace(membership, reserved=rollout.uses_reserved_reload)) for listener, membership in top
            ]
            layers = [under for under in layers if not any(_hides(over, under) for over in top)] + top
    wanted: dict[str, Membership] = {}
    for listener, membership in layers:
        if under := wanted.get(listener.key):
            membership = replace(
                membership,
                selectors={**under.selectors, **membership.selectors},
                certificates={**under.certificates, **membership.certificates},
            )
        wanted[listener.key] = membership
    return wanted, [listener for listener, _ in layers]


def _select(wanted: Membership, found: Site) -> actions.Select | None:
    listener = wanted.listener
    for name, backend in wanted.selectors.items():
        if name not in found.selectors or found.selectors[name] != backend:
            place = listener.address if name == ANY_HOST else name
            if backend:
                return actions.Select(wanted, reason=f"{place} should lead to {backend}")
            return actions.Select(
                wanted, reason=f"{place} {'has no backend' if name in found.selectors else 'is claimed'}"
            )
    if not found.certificates.issuperset(wanted.certificates.items()):
        return actions.Select(wanted, reason="the certificate changed")
    if not found.intact:
        return actions.Select(wanted, reason=f"the directory of the gateway on {listener.address} needs mending")
    if listener.firewall and not found.firewall:
        return actions.Select(wanted, reason=f"{listener.address} is not open in the firewall")
    return None


def _load(wanted: Membership, found: Site, ledger: Ledger) -> actions.OnRoute | None:
    if not (found.running or wanted.listener.host_nginx):
        budget = None if wanted.deploying else Budget.GATEWAY
        return actions.StartGateway(wanted, reason=f"no gateway runs on {wanted.listener.address}", budget=budget)
    if found.fragment == wanted.fragment and found.loaded:
        return None
    if wanted.deploying:
        budget = Budget.UNDO if wanted.reserved else Budget.DEPLOY
        return actions.Reload(wanted, reason="the candidate needs another fragment", budget=budget)
    if ledger.undo_reserved:
        return actions.Reload(wanted, reason="the deploy's fragment is undone", budget=Budget.UNDO)
    return actions.Reload(wanted, reason="the fragment differs from the admitted one", budget=Budget.REPAIR)


def _layer(
    record: Record, target: Target, started: Started, home: str, *, live: bool, deploying: bool = False
) -> list[tuple[Listener, Membership]]:
    layer, inner = [], urls.inner_listener(record, target)
    for listener in (*target.listeners, inner) if inner else target.listeners:
        names = fragments.selector_names(listener)
        membership = Membership(
            listener,
            fragments.render(listener, started.backend, started.expected_digest, home),
            dict.fromkeys(names, fragments.selector(listener, started.backend if live else None)),
            dict.fromkeys(names, listener.certificate) if listener.certificate and listener.shareable else {},
            deploying,
            target.drain_seconds,
        )
        layer.append((listener, membership))
    return layer


def _hides(over: tuple[Listener, Membership], under: tuple[Listener, Membership]) -> bool:
    if over[0].key == under[0].key:
        return over[1].fragment != under[1].fragment
    return _displaces(over[0], under[0])


def _displaces(new: Listener, old: Listener) -> bool:
    same_file = new.host_nginx and old.host_nginx and new.host_nginx.config_path == old.host_nginx.config_path
    return bool(same_file) or new.collides(old)


def _withdraw(draft: Draft, listener: Listener, successor: Membership | None) -> None:
    found = draft.observed.sites.get(listener.key, NOTHING)
    kept = successor.selectors if successor else {}
    names = tuple(name for name in fragments.selector_names(listener) if name not in kept)
    if successor and not all(name in found.selectors for name in kept):
        return  # Taking the last name away would stop a gateway that is still wanted.
    budget = Budget.WITHDRAWAL if listener.host_nginx else None
    action = actions.Withdraw(
        replace(listener, names=names), reason=f"{listener.address} is no longer routed", budget=budget
    )
    if not names or (_allowed(draft, action) and draft.run_with_retry(action)):
        draft.change(draft.record.routing.without_listener(listener))


def _allowed(draft: Draft, action: actions.Action) -> bool:
    draft.count_if_failed(action)
    failure = draft.failure_of(action)
    due = draft.record.accounting.ledger.due(action.budget) if action.budget else draft.now
    if draft.has_result(action) or draft.now >= due:
        return True
    if not math.isfinite(due):
        return False  # A rollback has used its reserved reload, and fails or succeeds by that.
    what = f"the next of its {action.budget} ({failure.cause if failure else action.reason})"
    draft.wait(WaitCode.ROUTE_BUDGET, what, due, blocked=True)
    return False
