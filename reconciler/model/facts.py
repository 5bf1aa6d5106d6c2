"""What `diff` is told: the operator's wishes, the host's state and the time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.model.record import Brake, Mark, Started
from reconciler.model.target import Capability, Certificate, Target

Verb = Literal["up", "rollback", "restart", "down", "halt", "resume", "expire", "restore", "redeploy", "brake", "purge"]
EVERYTHING = "*"
"""The target of `down --all`."""
Via = Literal["private", "stable", "odin"]
Verdict = Literal["ready", "warming", "unready", "silent", "refused"]


@dataclass(frozen=True)
class Now:
    time: float
    """The home's clock: it never steps, and stands still while the host is off."""
    boot: str
    wall_ms: int
    """Only ever copied into wire records. No decision reads it."""


@dataclass(frozen=True)
class Request:
    verb: Verb
    id: int = 0
    accept_state: bool = False
    if_changed: bool = False
    wait: bool = False
    """For `resume`: answer once the target runs again."""
    brake: Brake = "deployment"
    reason: str | None = None
    """Why the brake is engaged. None releases it."""


@dataclass(frozen=True)
class Desired:
    presence: Literal["present", "rejected", "vanished", "absent"]
    """`vanished`: gone, but with all other bindings, or with its directory."""
    target: Target | None = None
    rejection: str | None = None
    requests: tuple[Request, ...] = ()
    needed: bool = False
    """Another binding `needs` it."""
    on_request: bool = False
    """An edit stays pending until it is asked for, as this loop runs only to carry out one command."""


@dataclass(frozen=True)
class Process:
    alive: bool
    ending: str = "ended"
    output: str = ""
    host_restarted: bool = False


@dataclass(frozen=True)
class Proof:
    """One answer from one launch. `unready` may heal; `refused` cannot be this launch behaving well."""

    via: Via
    asked: float
    at: float
    verdict: Verdict
    detail: str
    digest: str | None = None
    adopted: bool = False
    capabilities: tuple[Capability, ...] = ()
    mark: Mark | None = None


@dataclass(frozen=True)
class Site:
    """One front's configuration, as found on disk."""

    fragment: str | None = None
    running: bool = False
    """Always true of the host's nginx, which is not ours to start."""
    loaded: bool = False
    """No write of the fragment is still waiting for its confirmed reload."""
    selectors: Mapping[str, str | None] = field(default_factory=dict)
    """This target's host names, and what each points at."""
    certificates: frozenset[tuple[str, Certificate]] = frozenset()
    """The host names whose copy of a certificate is current."""
    firewall: bool = False
    intact: bool = True
    """A running gateway has its directories and logs."""


@dataclass(frozen=True)
class LeaseFile:
    """A readable lease. A missing, empty or garbled file has none."""

    holder: str
    warming: str
    epoch: int


@dataclass(frozen=True, kw_only=True)
class Writer:
    """The last launch that was allowed to write to a state directory, as the file beside that says."""

    target: str
    launch: str
    release: str
    """The id of its plan."""
    generation: str | None = None
    """The schema that its recipe declared."""


@dataclass(frozen=True)
class StateDirectory:
    writer: Writer | None = None
    empty: bool = True
    in_use: bool = False
    """Another target, of this home or any other, may be writing to it."""


@dataclass(frozen=True)
class Comparison:
    """How a deploy's source compares with what is kept."""

    same_as: str | None = None
    """The id of an intact release with the same files."""
    holds_left_files: bool = False
    """It still holds the files that a rollback left."""


@dataclass(frozen=True)
class StopReport:
    """What a stop could not do gently."""

    open_connections: int = 0
    killed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Offer:
    """What a target offers to its dependents, by the reconciler's own evidence."""

    problem: str | None
    until: float = 0
    capabilities: tuple[Capability, ...] = ()
    endpoint: str | None = None
    expected: str | None = None
    awaits: str | None = None
    """The one target that its first deploy is waiting for."""
    url: str | None = None
    """What a dependent that `needs` it is given. None while there is none that works."""
    starting: bool = False
    """It is not running, and is on its way."""
    stopping: bool = False
    """It is not running, and its last launch has yet to go."""


@dataclass(frozen=True)
class Result:
    """How an action ended. It is reported once."""

    error: str | None = None
    value: Started | Target | Proof | Comparison | StopReport | str | None = None


@dataclass(frozen=True)
class Observed:
    home: str
    processes: Mapping[str, Process] = field(default_factory=dict)
    """By launch id, for launches that have started."""
    sites: Mapping[str, Site] = field(default_factory=dict)
    leases: Mapping[str | None, LeaseFile] = field(default_factory=dict)
    """By `Workload.lease_path`."""
    brakes: Mapping[Brake, str] = field(default_factory=dict)
    proofs: Mapping[str, Proof] = field(default_factory=dict)
    results: Mapping[str, Result] = field(default_factory=dict)
    under_way: Collection[str] = ()
    """The keys of the actions that have begun and have no result yet."""
    offers: Mapping[str, Offer] = field(default_factory=dict)
    states: Mapping[str | None, StateDirectory] = field(default_factory=dict)
    """By `Workload.state_root`."""
    unwritable: str | None = None
    """Why the record cannot be stored. Nothing new begins meanwhile."""
