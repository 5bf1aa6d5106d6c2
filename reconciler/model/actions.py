"""What `diff` can ask for. Every action can be repeated after a crash.

A background action is asked for on every pass until its result arrives, and is cancelled by the
first pass that leaves it out. The others run in order before the target's next pass.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from reconciler.model.facts import Offer, Via
from reconciler.model.ledger import Budget
from reconciler.model.record import Launch, Mark, Record, Release
from reconciler.model.target import Address, Certificate, Listener, Readiness, Target, Workload


@dataclass(frozen=True)
class Membership:
    """What one nginx configuration should hold for one target."""

    listener: Listener
    fragment: str
    selectors: Mapping[str, str | None]
    certificates: Mapping[str, Certificate]
    deploying: bool
    drain_seconds: float
    reserved: bool = False
    """A reload for it was reserved by the deploy that is being rolled back."""


@dataclass(frozen=True)
class Action:
    kind: ClassVar[str]
    background: ClassVar[bool] = False
    reason: str = field(kw_only=True)
    budget: Budget | None = field(default=None, kw_only=True)

    @property
    def subject(self) -> str:
        raise NotImplementedError

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}"


@dataclass(frozen=True)
class OnBuild(Action):
    id: str
    target: Target

    @property
    def subject(self) -> str:
        return self.id


@dataclass(frozen=True)
class OnLaunch(Action):
    launch: Launch

    @property
    def subject(self) -> str:
        return self.launch.id


@dataclass(frozen=True)
class OnRoute(Action):
    membership: Membership

    @property
    def subject(self) -> str:
        wanted = self.membership
        return f"{wanted.listener.key} {sorted(set(map(str, wanted.selectors.values())))} {wanted.deploying}"


class Probe(Action):
    """Only observes, so it is neither logged nor part of a plan."""

    background = True


@dataclass(frozen=True)
class Preflight(OnBuild, Probe):
    """Find what would stop the deploy later, while nothing has been touched."""

    kind = "preflight"
    held: tuple[Listener, ...]
    sealed: Release | None = None
    """Set for the second check, just before a launch that will stop the incumbent: the release that it will run."""
    intact: bool = False
    """That release has lain unused, and must be as it was sealed."""


@dataclass(frozen=True)
class Challenge(OnLaunch, Probe):
    kind = "challenge"
    target: Target
    readiness: Readiness
    via: Via
    patient: bool = False
    """Keep knocking for a while if nothing listens yet."""
    mark: Mark | None = None
    incumbent: Launch | None = None

    @property
    def subject(self) -> str:
        return f"{self.launch.id} {self.via} {self.launch.lease}"


@dataclass(frozen=True)
class AwaitIdle(OnLaunch, Probe):
    kind = "drain"


@dataclass(frozen=True)
class Fingerprint(OnBuild, Probe):
    kind = "fingerprint"


@dataclass(frozen=True)
class Compare(OnBuild, Probe):
    """Find whether the source is one of the `kept` releases, or the files that a rollback `left`."""

    kind = "compare"
    kept: tuple[Release, ...]
    left: tuple[str, ...]


@dataclass(frozen=True)
class Fetch(OnBuild):
    """Select and freeze the source, and complete the target from its recipe."""

    kind = "fetch"
    background = True
    left: tuple[str, ...] = ()
    instead: Target | None = None
    """Whose recipe and revision to use, if the source is still at a revision that a rollback `left`."""


@dataclass(frozen=True)
class Seal(OnBuild):
    kind = "seal"
    background = True
    like: Release | None = None
    """A release to share files with: for a recipe, one built from the same inputs, and otherwise the admitted one."""
    shares_only: bool = False
    """It may not be built: the source that was fetched is one that a rollback left, and not this revision."""


@dataclass(frozen=True)
class Prune(Action):
    kind = "prune"
    background = True
    directory_id: str
    workload: Workload

    @property
    def subject(self) -> str:
        return self.directory_id


@dataclass(frozen=True)
class Start(OnLaunch):
    kind = "start"
    release: Release
    prefer: Address | None
    writes_at_once: bool = False
    """It is stateful, and does not wait for a lease."""


@dataclass(frozen=True)
class Stop(OnLaunch):
    """End the launch with all its strays, and remove its keys."""

    kind = "stop"
    background = True
    grace: float
    listener: Listener | None = None
    """The listener whose connections to it have had their drain."""
    hurried: bool = False
    """Its time is cut short, because too many launches are waiting to stop."""

    @property
    def subject(self) -> str:
        return f"{self.launch.id} {'at once' if self.hurried else 'gently'}"


@dataclass(frozen=True)
class Grant(OnLaunch):
    kind = "grant"
    release: Release


@dataclass(frozen=True)
class RecordWriter(OnLaunch):
    """Name a launch that is already writing in the file beside its state, where that file is missing."""

    kind = "record-writer"
    release: Release


@dataclass(frozen=True)
class Revoke(OnLaunch):
    kind = "revoke"


@dataclass(frozen=True)
class Select(OnRoute):
    """Put selectors, certificates and the rest of the directory in place. nginx is not reloaded."""

    kind = "select"


@dataclass(frozen=True)
class StartGateway(OnRoute):
    kind = "start-gateway"


@dataclass(frozen=True)
class Reload(OnRoute):
    kind = "reload"


@dataclass(frozen=True)
class Withdraw(Action):
    kind = "withdraw"
    listener: Listener

    @property
    def subject(self) -> str:
        return f"{self.listener.key} {self.listener.names}"


@dataclass(frozen=True)
class Note:
    """One line of the target's history."""

    kind: str
    message: str


@dataclass(frozen=True)
class Reply:
    request: int
    ok: bool
    message: str


@dataclass(frozen=True)
class Decision:
    record: Record
    actions: tuple[Action, ...]
    wake: float | None
    notes: tuple[Note, ...]
    replies: tuple[Reply, ...]
    offer: Offer
    busy: bool
    """Work is under way that will end by itself."""
