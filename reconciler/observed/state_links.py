"""Where an app's data lies, given that a symlink in it may lead anywhere.

Directories are only listed here, as a backup asks while the app is paused. `state.walk` looks at every file.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.linux.paths import is_within
from reconciler.observed import state


@dataclass(frozen=True, kw_only=True)
class Place:
    """A tree of data, or something that a symlink in one leads to."""

    path: str
    """With no symlink on the way to it."""
    mode: int
    is_the_apps: bool
    """It has the owner or the group of the tree at which the search began."""

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def can_hold_data(self) -> bool:
        return self.is_directory or stat.S_ISREG(self.mode)


def places(top: str, *, enters: Callable[[Place], bool]) -> Iterator[Place]:
    """Yield `top`, and where the symlinks lead in each place that it `enters`, unless that lies in such a place."""
    pending = [os.path.realpath(top)]
    entered: list[str] = []
    owner = None
    while pending:
        path = pending.pop()
        if any(is_within(path, tree) for tree in entered):
            continue
        try:
            status = os.stat(path)
        except OSError:
            continue  # The link leads nowhere, or where the app cannot go either.
        owner = owner or status
        is_the_apps = (status.st_uid == owner.st_uid and owner.st_uid != 0) or status.st_gid == owner.st_gid
        place = Place(path=path, mode=status.st_mode, is_the_apps=is_the_apps)
        yield place
        if enters(place):
            entered.append(path)
            pending += sorted(_destinations(path), reverse=True)


def leads_outside(home: str, top: str) -> bool:
    """Whether `top`, or anything of the app's that its symlinks lead to, lies outside the home."""
    real_home = os.path.realpath(home)
    reachable = places(top, enters=lambda place: True)
    return any(place.is_the_apps and not is_within(place.path, real_home) for place in reachable)


def _destinations(top: str) -> set[str]:
    """Where the tree's symlinks lead."""
    destinations, pending = set(), [top]
    while pending:
        # What has gone meanwhile leads nowhere, and whoever copies the tree fails on what cannot be read.
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    with contextlib.suppress(Refusal):
                        destinations.add(state.destination_of(entry.path))
                elif entry.is_dir():
                    pending.append(entry.path)
    return {destination for destination in destinations if destination}
