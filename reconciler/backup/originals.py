"""Finds the home that a backup was taken of, if that still exists on this host."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import PurePath

from reconciler.drivers import Drivers
from reconciler.home import Home
from reconciler.model.record import Launch, Record
from reconciler.store import origin


def find(home: Home, backed_up_at: str, records: list[Record]) -> str | None:
    """Return its path: where it was, or where it has been moved to, if a launch that still runs shows that."""
    for path in (backed_up_at, *_homes_of_launches(Drivers(home), records)):
        # Restored data may lie in the `targets` of a home that is gone.
        is_in_use = os.path.exists(Home(path).store) or os.path.exists(Home(path).record_files)
        if is_in_use and origin.is_another_home(path, home):
            return path
    return None


def _homes_of_launches(drivers: Drivers, records: list[Record]) -> Iterator[str]:
    """Yield each home that holds one of these records' running launches."""
    for record in records:
        for launch in record.launches.all:
            process = drivers.of(launch).main_process(launch)
            if process and drivers.may_be_running(launch):
                for path in _places_of(process.pid):
                    yield from _homes_above(path, record.name, launch)


def _homes_above(path: str, name: str, launch: Launch) -> Iterator[str]:
    for parent in map(str, PurePath(path).parents):
        if os.path.isdir(Home(parent).launch(name, launch)):
            yield parent


def _places_of(pid: int) -> Iterator[str]:
    """Yield where the process works, and where its output goes. That is in the home even if its release is not."""
    for link in ("cwd", "fd/1", "fd/2"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/{link}")
