"""What this run of the loop is for: to stay, to settle once, or to carry out one command for a few targets."""

from collections.abc import Collection
from dataclasses import replace

from reconciler.model.facts import EVERYTHING, Desired
from reconciler.model.record import Record


class RunMode:
    def __init__(self, only: Collection[str] | None) -> None:
        """With `only`, the loop is there for one command and the targets that it names."""
        self._only = only
        self._providers: set[str] = set()
        self.halt_request = 0
        """The id of the `down --all` that is being carried out, if one is."""

    @property
    def is_for_one_command(self) -> bool:
        return self._only is not None

    def looks_after(self, name: str) -> bool:
        return self._only is None or EVERYTHING in self._only or name in self._only or name in self._providers

    def add_providers(self, names: set[str]) -> bool:
        """Also look after targets that the command's own depend on. Return whether any of them is new."""
        new = {name for name in names if not self.looks_after(name)}
        self._providers |= new
        return bool(new)

    def limit(self, desired: Desired, record: Record) -> Desired:
        """Return what a worker is told is desired. A run for one command deploys no edit that nobody asked for."""
        if record.name in self._providers and record.releases.admitted and record.intent.wanted:
            desired = replace(desired, presence="present", target=record.intent.wanted)
        if self.is_for_one_command or self.halt_request:
            desired = replace(desired, on_request=True)
        return desired
