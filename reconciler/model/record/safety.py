"""What keeps a stateful target's state safe: who may have written it, and whether an operator has to decide."""

from dataclasses import dataclass, replace

from reconciler.model.codes import Cause


@dataclass(frozen=True, kw_only=True)
class StateSafety:
    hold: Cause | None = None
    """Another release may have written the state, so nothing starts until an operator runs `resolve`."""
    known_writer: str | None = None
    """The launch that the state's writer file named when the admitted release was last known to be safe on it."""
    lease_epoch: int = 0
    """The epoch of the last lease that was issued."""
    roots: tuple[str, ...] = ()
    """Every state directory outside the home that the target has been given, for `purge` to find."""

    def with_hold(self, cause: Cause | None) -> "StateSafety":
        return replace(self, hold=cause)

    def with_known_writer(self, launch_id: str | None) -> "StateSafety":
        return replace(self, known_writer=launch_id)

    def with_lease_epoch(self, epoch: int) -> "StateSafety":
        return replace(self, lease_epoch=epoch)

    def with_root(self, root: str) -> "StateSafety":
        return replace(self, roots=(*self.roots, root))
