"""The whole plan: the real `diff`, run against a host on which everything succeeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from reconciler import diff
from reconciler.model import actions
from reconciler.model.facts import (
    Desired,
    LeaseFile,
    Now,
    Observed,
    Offer,
    Process,
    Proof,
    Result,
    Site,
    StateDirectory,
    Verdict,
    Writer,
)
from reconciler.model.record import Handle, Launch, Record, Release, Started
from reconciler.model.target import SIGNING, Address

NEW_PORT = 0
MAX_PASSES = 500


@dataclass(frozen=True)
class Step:
    target: str
    action: actions.Action
    found: Site | None
    """For a route action, what it replaces."""


@dataclass
class Future:
    """One target, as it would come to be."""

    desired: Desired
    record: Record
    observed: Observed
    now: Now
    notes: list[actions.Note] = field(default_factory=list)


def forecast(futures: Mapping[str, Future], examine: Callable[[actions.Action], Result]) -> list[Step]:
    """`examine` answers the checks that can be made for real without changing anything."""
    steps: list[Step] = []
    offers: dict[str, Offer] = {}
    gateways: dict[str, str] = {}
    pending = list(futures)
    while pending:
        before = {name: offer.problem for name, offer in offers.items()}
        for name in pending:
            steps += _run(name, futures[name], offers, gateways, examine)
        waiting = [name for name in pending if futures[name].record.deploy]
        pending = waiting if before != {name: offer.problem for name, offer in offers.items()} else []
    return steps


def _run(
    name: str,
    future: Future,
    offers: dict[str, Offer],
    gateways: dict[str, str],
    examine: Callable[[actions.Action], Result],
) -> list[Step]:
    steps: list[Step] = []
    for _ in range(MAX_PASSES):
        decision = diff.diff(future.desired, future.record, replace(future.observed, offers=offers), future.now)
        future.record, future.observed = decision.record, replace(future.observed, results={})
        future.notes += decision.notes
        offers[name] = replace(decision.offer, until=float("inf"))
        for action in decision.actions:
            if not isinstance(action, actions.Probe):
                steps += _step(name, future, action, gateways)
            if action.budget:
                future.record = replace(
                    future.record, ledger=future.record.ledger.charge(action.budget, future.now.time)
                )
            future.observed = _succeed(action, future, examine)
        if not decision.actions:
            if not (decision.busy and decision.wake):
                break
            future.now = replace(future.now, time=decision.wake)
    return steps


def _step(name: str, future: Future, action: actions.Action, gateways: dict[str, str]) -> list[Step]:
    if not isinstance(action, actions.OnRoute):
        return [Step(name, action, None)]
    wanted = action.membership
    found = future.observed.sites.get(wanted.listener.key, Site())
    if not isinstance(action, actions.Select):
        if gateways.get(wanted.listener.key) == wanted.fragment:
            return []  # An earlier step has seen to the gateway that these targets share.
        gateways[wanted.listener.key] = wanted.fragment
    return [Step(name, action, found)]


def _succeed(action: actions.Action, future: Future, examine: Callable[[actions.Action], Result]) -> Observed:
    observed, result = future.observed, Result()
    if isinstance(action, actions.Start | actions.Grant | actions.RecordWriter) and action.release.target.stateful:
        observed = _with_writer(observed, action.release, action.launch)
    match action:
        case actions.Preflight() | actions.Compare() | actions.Fetch():
            result = examine(action)
        case actions.Challenge():
            return replace(observed, proofs={**observed.proofs, action.launch.id: _proof(action, future)})
        case actions.Seal() | actions.Fingerprint():
            result = Result(value="unknown")
        case actions.Start():
            result = Result(value=_started(action, future))
            observed = replace(observed, processes={**observed.processes, action.launch.id: Process(alive=True)})
        case actions.Grant(launch) if launch.lease:
            granted = LeaseFile(launch.id, launch.lease.warming, launch.lease.epoch)
            observed = replace(observed, leases={launch.workload.lease_path: granted})
        case actions.Revoke():
            observed = replace(observed, leases={})
        case actions.OnRoute(wanted):
            certificates = frozenset(wanted.certificates.items())
            site = Site(wanted.fragment, True, True, wanted.selectors, certificates, wanted.listener.firewall)
            observed = replace(observed, sites={**observed.sites, wanted.listener.key: site})
    return replace(observed, results={**observed.results, action.key: result})


def _with_writer(observed: Observed, release: Release, launch: Launch) -> Observed:
    state = StateDirectory(Writer(target=release.target.name, launch=launch.id, release=release.id))
    return replace(observed, states={**observed.states, launch.workload.state_root: state})


def _started(action: actions.Start, future: Future) -> Started:
    admitted, route = future.record.admitted, action.release.target.route
    handle = Handle("", "not started")
    if admitted and action.prefer:
        return replace(admitted.started, handle=handle)
    return Started(handle, Address(route.private_host, NEW_PORT) if route else None, "(new)", "", "", "")


def _proof(action: actions.Challenge, future: Future) -> Proof:
    now, launch = future.now.time, action.launch
    leased = action.target.stateful and action.readiness in SIGNING
    earlier = future.observed.proofs.get(launch.id)
    verdict: Verdict = "warming" if leased and not launch.lease else "ready"
    digest = f"{earlier.digest if earlier else ''}+"
    return Proof(action.via, now, now, verdict, "assumed", digest, launch.lease is not None, action.target.provides)
