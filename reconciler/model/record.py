"""The one stored record of a target. Times are seconds on the home's clock (`facts.Now`)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from reconciler.model import phases
from reconciler.model.ledger import Ledger
from reconciler.model.phases import Phase
from reconciler.model.target import SIGNING, Address, Listener, Provider, Readiness, Target, Workload

DeployKind = Literal["deploy", "redeploy", "rollback", "relaunch"]
Brake = Literal["deployment", "lifecycle"]


@dataclass(frozen=True)
class Release:
    """Everything needed to launch a sealed release again."""

    id: str
    """Names the release to an operator. The same files and binding keep the same id."""
    target: Target
    directory_id: str
    """Names the directory that holds its files, which an edit after a rollback shares."""
    artifact: str
    providers: tuple[Provider, ...] = ()

    @property
    def files(self) -> str:
        """Names the source that it was made from: the revision, or the directory's digest."""
        return self.target.build.revision if self.target.build else self.artifact

    @property
    def needed_at_start(self) -> list[str]:
        """The other targets that should be up before it starts."""
        names = []
        for provider in self.providers:
            required = provider.dependency.kind == "required" and provider.dependency.startup == "before-start"
            if required and provider.name and provider.name != self.target.name:
                names.append(provider.name)
        return names


@dataclass(frozen=True)
class Handle:
    """How a workload driver finds a launch again. Only that driver can read it."""

    token: str
    label: str
    """Names the launch to an operator, as in "pid 412"."""


@dataclass(frozen=True)
class Started:
    """What starting a launch issued. The wire records and the key are in hex."""

    handle: Handle
    backend: Address | None
    expected_digest: str
    expected: str
    activation: str
    provider_key: str
    provider_created_ms: int = 1


@dataclass(frozen=True)
class Lease:
    warming: str
    epoch: int
    issued_ms: int


@dataclass(frozen=True)
class Launch:
    """One run of a release. It is recorded before its process exists."""

    id: str
    serial: int
    directory_id: str
    writer: bool
    workload: Workload
    started: Started | None = None
    lease: Lease | None = None

    @property
    def backend(self) -> Address | None:
        return self.started.backend if self.started else None


@dataclass(frozen=True)
class Mark:
    """The newest record of Odin's that was accepted. An older one is a replay."""

    signer: str
    sequence: int
    digest: str


@dataclass(frozen=True)
class Degraded:
    failures: int
    at: float
    cause: str


@dataclass(frozen=True)
class Running:
    launch: Launch
    since: float
    degraded: Degraded | None = None
    type: Literal["running"] = "running"


@dataclass(frozen=True)
class Stopped:
    since: float
    cause: str
    free: bool = False
    """The app is not to blame, so the next start is immediate and is not counted."""
    parked: bool = False
    """It was taken down, so it has no route, and a deploy that brings it up goes first."""
    cold: bool = False
    """Everything stopped together, as in a reboot, so its providers may be starting too."""
    type: Literal["stopped"] = "stopped"


@dataclass(frozen=True)
class Generation:
    """The admitted release, and the incarnation that runs it or last did."""

    release: Release
    started: Started
    life: Running | Stopped


@dataclass(frozen=True)
class Timer:
    phase: Phase
    entered: float
    deadline: float
    paused_at: float | None = None


@dataclass(frozen=True)
class Superseded:
    """Those who asked for a deploy that another of the same binding has replaced, and the files that it had."""

    requests: tuple[int, ...]
    files: str


@dataclass(frozen=True)
class Build:
    """A deploy in Sealing that has no release yet."""

    kind: DeployKind
    id: str
    timer: Timer
    requests: tuple[int, ...]
    target: Target
    step: Literal["fetch", "preflight", "providers", "compare", "seal"] = "preflight"
    providers: tuple[Provider, ...] = ()
    if_changed: bool = False
    """If nothing has changed, the running launch is left alone."""
    superseded: tuple[Superseded, ...] = ()
    type: Literal["build"] = "build"


@dataclass(frozen=True)
class Rollout:
    """A sealed release on its way to admission. A continuity restarts the admitted one."""

    kind: DeployKind | Literal["continuity"]
    timer: Timer
    requests: tuple[int, ...]
    release: Release
    launch: Launch
    free: bool = False
    """A continuity that is not counted as a restart."""
    warming: str | None = None
    """The digest of the proof that ended Warming. The lease needs a different one."""
    fingerprint: str | None = None
    adopted: bool = False
    overdue: int = 0
    """How many deadlines a continuity has outlived."""
    overrides: str | None = None
    """For a rollback, the digest of the binding that it holds against."""
    reserved: bool = False
    """For a rollback past the ceiling on reloads: it uses the one that its deploy reserved."""
    remarks: tuple[str, ...] = ()
    """What the operator should know, beside its success."""
    type: Literal["rollout"] = "rollout"

    @property
    def target(self) -> Target:
        return self.release.target

    @property
    def readiness(self) -> Readiness:
        """A restart never waits for Odin."""
        if self.target.readiness == "odin" and self.kind in ("continuity", "relaunch"):
            return "signed" if self.target.route else "worker"
        return self.target.readiness

    @property
    def leased(self) -> bool:
        return self.target.stateful and self.readiness in SIGNING

    @property
    def order(self) -> tuple[Phase, ...]:
        return phases.FENCE_FIRST if self.target.stateful and not self.leased else phases.ORDER

    @property
    def next_phase(self) -> Phase:
        return self.order[self.order.index(self.timer.phase) + 1]

    def reached(self, phase: Phase) -> bool:
        return self.order.index(self.timer.phase) >= self.order.index(phase)

    @property
    def owns(self) -> bool:
        return self.reached(Phase.FENCING)


@dataclass(frozen=True)
class Inquest:
    """A failed stateful deploy, until the state files show whether its candidate wrote."""

    timer: Timer
    requests: tuple[int, ...]
    target: Target
    launch: str
    fingerprint: str
    failure: str
    type: Literal["inquest"] = "inquest"


@dataclass(frozen=True)
class Hold:
    """Another release may have written the state, so the admitted one does not start by itself."""

    cause: str
    candidate: Launch | None = None


@dataclass(frozen=True)
class Retiring:
    launch: Launch
    since: float
    drain_until: float
    kill_at: float | None = None
    gone: bool = False
    listener: Listener | None = None
    """The listener that sent it traffic."""


@dataclass(frozen=True)
class Order:
    """A deploy that an operator asked for and that has not begun."""

    kind: DeployKind
    requests: tuple[int, ...]
    if_changed: bool = False
    superseded: tuple[Superseded, ...] = ()


@dataclass(frozen=True)
class Failure:
    message: str
    at: float
    count: int = 1


@dataclass(frozen=True)
class Wait:
    what: str
    until: float | None = None
    blocked: bool = False
    """The target itself can do nothing to end it."""


@dataclass(frozen=True)
class Record:
    name: str
    wanted: Target | None = None
    """The last good binding."""
    wanted_since: float = 0
    missing_since: float | None = None
    guarded: bool = False
    """The binding vanished together with all others, which is more likely an accident than a wish."""
    tried: str | None = None
    """The digest of the last binding that a deploy began for, or that a rollback holds against."""
    rolled_back_from: tuple[str, ...] = ()
    """The `Plan.files` that rollbacks have left, until a deploy ships the source again."""
    stop: Literal["down", "halt", "shared"] | None = None
    """An edit ends "down", and the next run "halt". Only `up` ends "shared": a copy with its original's files."""
    brakes: dict[Brake, str] = field(default_factory=dict)
    order: Order | None = None
    awaiting: dict[int, Literal["stop", "restart"]] = field(default_factory=dict)
    last_request: int = 0

    admitted: Generation | None = None
    history: tuple[Release, ...] = ()
    deploy: Build | Rollout | Inquest | None = None
    restart: Rollout | None = None
    hold: Hold | None = None
    retiring: tuple[Retiring, ...] = ()
    listeners: tuple[Listener, ...] = ()
    """Every front that may have something on disk."""
    inner: Address | None = None
    """Where its dependents reach it, if its route will not do for that. See `urls`."""
    releases: dict[str, Workload] = field(default_factory=dict)
    """Every release that may have something on disk."""
    state_roots: tuple[str, ...] = ()
    """Every state directory outside the home that it has been given, for `purge` to find."""
    serial: int = 0
    lease_epoch: int = 0
    known_writer: str | None = None
    """The launch that the state's writer file named when the admitted release was last known to be safe on it."""
    marks: dict[str, Mark] = field(default_factory=dict)
    """By launch id, as Odin's records of two launches interleave, and under the target's name the highest of all."""

    ledger: Ledger = field(default_factory=Ledger)
    retries: dict[str, Failure] = field(default_factory=dict)
    failure: Failure | None = None
    """Of the last deploy."""
    waiting: Wait | None = None
    incidents: dict[str, str] = field(default_factory=dict)

    @property
    def running(self) -> Running | None:
        life = self.admitted.life if self.admitted else None
        return life if isinstance(life, Running) else None

    @property
    def parked(self) -> bool:
        return self.admitted is not None and isinstance(self.admitted.life, Stopped) and self.admitted.life.parked

    @property
    def rollouts(self) -> tuple[Rollout, ...]:
        restart = (self.restart,) if self.restart else ()
        return (*restart, self.deploy) if isinstance(self.deploy, Rollout) else restart

    @property
    def awaits_providers(self) -> bool:
        return isinstance(self.deploy, Build) and self.deploy.step == "providers"

    @property
    def starts_cold(self) -> bool:
        life = self.admitted.life if self.admitted else None
        return isinstance(life, Stopped) and life.cold and not (self.restart or self.withdrawn)

    @property
    def withdrawn(self) -> bool:
        return self.wanted is None or self.stop is not None

    def mark(self, launch: Launch) -> Mark | None:
        return self.marks.get(launch.id) or self.marks.get(self.name)

    def kept_releases(self) -> tuple[Release, ...]:
        """The kept releases, from the admitted one back."""
        return (self.admitted.release, *self.history) if self.admitted else self.history

    def live_launches(self) -> list[Launch]:
        found = [running.launch] if (running := self.running) else []
        found += [rollout.launch for rollout in self.rollouts]
        return [*found, self.hold.candidate] if self.hold and self.hold.candidate else found

    def launches(self) -> list[Launch]:
        return self.live_launches() + [retiring.launch for retiring in self.retiring]

    def targets(self) -> Iterator[Target]:
        """The admitted version and those on their way."""
        if self.admitted:
            yield self.admitted.release.target
        if self.deploy:
            yield self.deploy.target
