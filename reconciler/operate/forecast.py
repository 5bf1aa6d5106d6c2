"""The dry run's plan: the loop's own step, taken again and again against a host on which everything succeeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from reconciler.model import actions
from reconciler.model.events import Note
from reconciler.model.facts import (
    Alive,
    Desired,
    LeaseFile,
    Now,
    Observed,
    Offer,
    Proof,
    Result,
    Site,
    StateDirectory,
    Succeeded,
    Verdict,
    Writer,
)
from reconciler.model.record import Handle, Launch, Record, Release, Started
from reconciler.model.record.rollouts import waits_for_lease
from reconciler.model.target import Address
from reconciler.step.memory import Memory

NEW_PORT = 0
MAX_STEPS = 500

Examine = Callable[[actions.Action], Result]
"""Answers the checks that can be made for real without changing anything."""


@dataclass(frozen=True)
class PlannedAction:
    target: str
    action: actions.Action
    found: Site | None
    """For a route action, what it replaces."""


class Future:
    """One target, and the host around it, as they would come to be."""

    def __init__(self, record: Record, desired: Desired, observed: Observed, now: Now) -> None:
        self.memory = Memory(record, desired)
        self.observed = observed
        self.now = now
        self.notes: list[Note] = []

    @property
    def record(self) -> Record:
        return self.memory.record


def forecast(futures: Mapping[str, Future], examine: Examine) -> list[PlannedAction]:
    """Run each target as far as it gets, and return all that would be done, in order.

    A deploy that waits for a provider is run again for as long as the offers keep changing.
    """
    plan = _Plan(examine)
    pending = list(futures)
    while pending:
        before = plan.problems()
        for name in pending:
            plan.run(futures[name])
        if plan.problems() == before:
            break
        pending = [name for name in pending if futures[name].record.rollouts.deploy]
    return plan.actions


class _Plan:
    def __init__(self, examine: Examine) -> None:
        self.actions: list[PlannedAction] = []
        self._examine = examine
        self._offers: dict[str, Offer] = {}
        self._fragments: dict[str, str] = {}

    def problems(self) -> dict[str, str | None]:
        return {name: offer.problem for name, offer in self._offers.items()}

    def run(self, future: Future) -> None:
        """Take steps, skipping the time between them, until the target rests or waits for something outside it."""
        name = future.record.name
        for _ in range(MAX_STEPS):
            step = future.memory.decide(replace(future.observed, offers=self._offers), future.now)
            future.memory.adopt(step)
            future.notes += step.decision.notes
            self._offers[name] = replace(step.decision.offer, until=float("inf"))
            for action in step.begin:
                self._list(future, action)
                result = self._result_of(action, future)
                future.observed = _host_after(action, future.observed)
                future.memory.finish(action, result, future.now.time)
            if step.begin or step.refused:
                continue
            if not (step.decision.busy and step.decision.wake):
                return
            future.now = replace(future.now, time=step.decision.wake)

    def _list(self, future: Future, action: actions.Action) -> None:
        """Add an action to the plan, unless it only observes or an earlier one has done the same."""
        if isinstance(action, actions.Probe):
            return
        found = None
        if isinstance(action, actions.OnRoute):
            key, fragment = action.membership.listener.key, action.membership.fragment
            found = future.observed.sites.get(key, Site())
            if not isinstance(action, actions.Select):
                if self._fragments.get(key) == fragment:
                    return  # An earlier action has seen to the gateway that these targets share.
                self._fragments[key] = fragment
        self.actions.append(PlannedAction(future.record.name, action, found))

    def _result_of(self, action: actions.Action, future: Future) -> Result:
        match action:
            case actions.Preflight() | actions.Compare() | actions.Fetch():
                return self._examine(action)
            case actions.Challenge():
                return Succeeded(_good_proof(action, future))
            case actions.Seal() | actions.Fingerprint():
                return Succeeded("unknown")
            case actions.Start():
                return Succeeded(_started(action, future.record))
        return Succeeded()


def _host_after(action: actions.Action, host: Observed) -> Observed:
    """Return the facts as they would be once the action had succeeded."""
    if isinstance(action, actions.Start | actions.Grant | actions.RecordWriter) and action.release.target.stateful:
        host = _with_writer(host, action.release, action.launch)
    match action:
        case actions.Start(launch):
            return replace(host, launches={**host.launches, launch.id: Alive()})
        case actions.Grant(launch) if launch.lease:
            granted = LeaseFile(launch.id, launch.lease.warming, launch.lease.epoch)
            return replace(host, leases={launch.workload.lease_path: granted})
        case actions.Revoke():
            return replace(host, leases={})
        case actions.OnRoute(wanted):
            site = Site(
                fragment=wanted.fragment,
                running=True,
                loaded=True,
                selectors=wanted.selectors,
                certificates=frozenset(wanted.certificates.items()),
                firewall=wanted.listener.firewall,
            )
            return replace(host, sites={**host.sites, wanted.listener.key: site})
    return host


def _with_writer(host: Observed, release: Release, launch: Launch) -> Observed:
    state = StateDirectory(Writer(target=release.target.name, launch=launch.id, release=release.id))
    return replace(host, states={**host.states, launch.workload.state_root: state})


def _started(action: actions.Start, record: Record) -> Started:
    handle, last, route = Handle("", "not started"), record.launches.last_served, action.release.target.route
    if last and action.prefer:
        return replace(last, handle=handle)
    backend = Address(route.private_host, NEW_PORT) if route else None
    return Started(handle, backend, expected_digest="(new)", expected="", activation="", provider_key="")


def _good_proof(action: actions.Challenge, future: Future) -> Proof:
    """Return what a well-behaved app would answer. Each of its proofs has another digest than the last."""
    now, launch = future.now.time, action.launch
    awaits_lease = waits_for_lease(action.target, action.readiness) and launch.lease is None
    verdict: Verdict = "warming" if awaits_lease else "ready"
    earlier = future.memory.proofs.get(launch.id)
    return Proof(
        action.via,
        asked=now,
        at=now,
        verdict=verdict,
        detail="assumed",
        digest=f"{earlier.digest if earlier else ''}+",
        adopted=launch.lease is not None,
        capabilities=action.target.provides,
    )
