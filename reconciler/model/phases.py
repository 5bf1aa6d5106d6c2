"""The phase table. Every kind of rollout walks it, and the lifecycle page is generated from it."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    SEALING = "Sealing"
    STARTING = "Starting"
    WARMING = "Warming"
    FENCING = "Fencing"
    LEASING = "Leasing"
    AWAITING_READY = "AwaitingReady"
    ROUTING = "Routing"
    COMMITTING = "Committing"

    @property
    def key(self) -> str:
        """The key under `[deadlines]` that overrides this phase's deadline."""
        return f"{self.name.lower()}_seconds"


@dataclass(frozen=True)
class Row:
    seconds: float
    work: str


TABLE = {
    Phase.SEALING: Row(1800, "select source and providers, build, copy into an immutable release"),
    Phase.STARTING: Row(30, "issue the activation, launch on a private port"),
    Phase.WARMING: Row(60, "wait for `active`; a stateful app answers `warming`"),
    Phase.FENCING: Row(
        120, "take the target; if stateful, stop the incumbent, revoke its lease, fingerprint the state"
    ),
    Phase.LEASING: Row(120, "if stateful, get a fresh `warming` proof and grant the lease"),
    Phase.AWAITING_READY: Row(300, "wait for `active`; if stateful, naming the lease, which proves adoption"),
    Phase.ROUTING: Row(120, "point the route at the candidate, prove it through the stable endpoint"),
    Phase.COMMITTING: Row(120, "admit the release and retire the incumbent, in one write"),
}
RECIPE_WARMING_SECONDS = 600

ORDER = tuple(TABLE)
# An app that cannot wait for a lease may write as soon as it runs, so it starts behind the fence.
FENCE_FIRST = (Phase.SEALING, Phase.FENCING, Phase.STARTING, Phase.WARMING, Phase.ROUTING, Phase.COMMITTING)
