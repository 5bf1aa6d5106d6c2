"""Brings the routes on disk to the wanted membership. Nothing here can see a proof."""

import math
from dataclasses import dataclass, replace

from reconciler.diff.draft import Draft
from reconciler.model import actions, urls
from reconciler.model.actions import Membership
from reconciler.model.facts import Site
from reconciler.model.ledger import BOUNDS, Budget, Ledger
from reconciler.model.phases import Phase
from reconciler.model.record import Record, Started
from reconciler.model.target import ANY_HOST, Listener, Target
from reconciler.nginx import fragments

NOTHING = Site()


@dataclass(frozen=True)
class Trouble:
    error: str | None


def decide(wanted: Membership, found: Site, ledger: Ledger) -> list[actions.OnRoute]:
    """The only source of route writes and reloads. Selectors come first, and wait for no budget."""
    return [action for action in (_select(wanted, found), _load(wanted, found, ledger)) if action]


def converge(draft: Draft) -> None:
    record = draft.record
    wanted, listeners = memberships(record, draft.observed.home)
    if new := tuple(listener for listener in listeners if listener not in record.listeners):
        # Nothing goes on disk that a stored record could not find again.
        if not draft.observed.unwritable:
            draft.update(listeners=record.listeners + new)
        return
    leaving = [listener for listener in record.listeners if listener not in listeners]
    for listener in leaving:
        _withdraw(draft, listener, wanted.get(listener.key))
    for key, membership in wanted.items():
        # Overlapping sockets cannot both be bound, so the old one goes first.
        displaced = any(old.key != key and _displaces(membership.listener, old) for old in leaving)
        for action in decide(membership, draft.observed.sites.get(key, NOTHING), record.ledger):
            if not displaced and _allowed(draft, action):
                draft.ensure(action)


def trouble(draft: Draft, target: Target) -> Trouble | None:
    """Why the target's route is not yet as wanted, if it is not."""
    wanted, _ = memberships(draft.record, draft.observed.home)
    for listener in target.listeners:
        for action in decide(
            wanted[listener.key], draft.observed.sites.get(listener.key, NOTHING), draft.record.ledger
        ):
            failure, ledger = draft.failure(action), draft.record.ledger
            spent = action.budget is not None and ledger.reopens(action.budget) > draft.now
            if spent and action.membership.deploying and not (failure or action.key in draft.observed.under_way):
                return Trouble(ceiling_message(max(ledger.reopens(Budget.DEPLOY) - draft.now, 0)))
            return Trouble(failure.message if failure else None)
    return None


def ceiling_message(seconds: float) -> str:
    ceiling = BOUNDS[Budget.DEPLOY].ceiling
    return f"deploys have used their {ceiling} reloads for this hour; one is free in {math.ceil(seconds)} s"


def memberships(record: Record, home: str) -> tuple[dict[str, Membership], list[Listener]]:
    """The admitted route, overlaid with the route of a candidate that has reached Routing."""
    layers: list[tuple[Listener, Membership]] = []
    if record.admitted and not (record.withdrawn or record.parked):
        layers += _layer(
            record, record.admitted.release.target, record.admitted.started, home, live=bool(record.running)
        )
    for rollout in record.rollouts:
        if rollout.reached(Phase.ROUTING) and rollout.launch.started:
            deploying = rollout.kind != "continuity"
            top = _layer(record, rollout.target, rollout.launch.started, home, live=True, deploying=deploying)
            top = [(listener, replace(membership, reserved=rollout.reserved)) for listener, membership in top]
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
    if not names or (_allowed(draft, action) and draft.achieve(action)):
        draft.update(listeners=tuple(other for other in draft.record.listeners if other != listener))


def _allowed(draft: Draft, action: actions.Action) -> bool:
    failure = draft.failure(action)
    due = draft.record.ledger.due(action.budget) if action.budget else draft.now
    if draft.reported(action) or (math.isfinite(due) and draft.due(due)):
        return True
    if not math.isfinite(due):
        return False  # A rollback has used its reserved reload, and fails or succeeds by that.
    draft.wait(f"the next of its {action.budget} ({failure.message if failure else action.reason})", due, blocked=True)
    return False
