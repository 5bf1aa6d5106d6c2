"""Holds a target's data still for the end of its copy, in whichever way suits the app and the command."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from reconciler.backup import freezing, stopping
from reconciler.home import Home
from reconciler.linux.processes import ProcessId
from reconciler.store.context import Context


class How(StrEnum):
    """How a target's data was taken, as `backup --json` says it."""

    NO_DATA = "none"
    NOT_RUNNING = "not running"
    PAUSED = "paused"
    STOPPED = "stopped"
    KILLED = "killed"
    SHARED = "shared"
    """It was not held still, as the app that may write to it belongs to another home."""

    @property
    def interrupts_the_app(self) -> bool:
        return self in (How.PAUSED, How.STOPPED, How.KILLED)


@dataclass(frozen=True)
class Hold:
    """Data that is being held still."""

    how: How
    paused: dict[str, list[ProcessId]] = field(default_factory=dict)
    """By target."""
    mapped: frozenset[int] = frozenset()
    """The inodes of the files that its processes write to through memory."""
    stop: stopping.Stop | None = None
    """If the app was stopped. Once the hold has ended, it says whether the app came back."""

    def has_lasted(self, home: Home) -> bool:
        """Whether every target that was paused has stayed so."""
        return all(freezing.is_frozen(home, name, processes) for name, processes in self.paused.items())


@contextlib.contextmanager
def held(
    context: Context, name: str, sharers: Sequence[str], *, stop: bool, copy_ahead: Callable[[], None]
) -> Iterator[Hold]:
    """Pause every target that shares the data, the target itself among them. With `stop`, that one is stopped first.

    If any of them runs, `copy_ahead` is called beforehand, so that little is left to copy while they wait.
    """
    if stop:
        stopping.await_stoppable(context, name)  # A refusal should not come only after a long copy.
    if _running(context.home, sharers):
        copy_ahead()
    # What it has mapped now, it may write to until it stops.
    mapped = freezing.mapped_files(_running(context.home, sharers))
    with contextlib.ExitStack() as stack:
        stopped = None
        if stop and stopping.is_up(stopping.await_stoppable(context, name)):
            stopped = stack.enter_context(stopping.stopped(context, name))
        paused, everyone = {}, []
        for sharer in sharers:
            paused[sharer] = stack.enter_context(freezing.frozen(context.home, sharer))
            everyone += paused[sharer]
        how = How.PAUSED if everyone else _how_it_ended(stopped)
        yield Hold(how, paused, mapped | freezing.mapped_files(everyone), stopped)


def _how_it_ended(stop: stopping.Stop | None) -> How:
    if stop is None:
        return How.NOT_RUNNING
    return How.KILLED if stop.was_killed else How.STOPPED


def _running(home: Home, names: Sequence[str]) -> list[ProcessId]:
    processes = []
    for name in names:
        processes += freezing.running(home, name)
    return processes
