"""Where a target may be reachable. What should be routed follows from its releases and launches, and is not stored."""

from dataclasses import dataclass, replace

from reconciler.model.target import Address, Listener


@dataclass(frozen=True, kw_only=True)
class Routing:
    listeners: tuple[Listener, ...] = ()
    """Every listener that may have something of the target's on disk."""
    inner: Address | None = None
    """Where its dependents reach it, if its route will not do for that. See `urls`."""

    def with_listeners(self, new: tuple[Listener, ...]) -> "Routing":
        return replace(self, listeners=self.listeners + new)

    def without_listeners(self, gone: tuple[Listener, ...]) -> "Routing":
        return replace(self, listeners=tuple(listener for listener in self.listeners if listener not in gone))

    def with_inner(self, address: Address) -> "Routing":
        return replace(self, inner=address)
