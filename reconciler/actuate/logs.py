"""Keeps output within bounds. Apps write straight to their files, so that no pipe ties them to the loop."""

import contextlib
import os
from collections.abc import Iterable

from reconciler.actuate import disk
from reconciler.home import Home
from reconciler.model.record import Build, Launch, Record
from reconciler.model.target import Front
from reconciler.observed.gateways import Gateway

MOST_BYTES = 10 * 1024 * 1024
KEPT_BYTES = 1024 * 1024
KEPT_FILES = 10


class Capper:
    def __init__(self, home: Home) -> None:
        self._home, self._room = home, _room(home)

    def flooded(self) -> bool:
        """A flood could fill a disk between two scans. One cheap call notices it, whoever it comes from."""
        return self._room - _room(self._home) > MOST_BYTES

    def cap(self, records: Iterable[Record]) -> None:
        home, paths, fronts = self._home, list[str](), dict[str, Front]()
        for record in records:
            paths += [home.log(record.name, launch) for launch in record.launches()]
            paths += [home.build_log(record.name)] if isinstance(record.deploy, Build) else []
            fronts |= {front.key: front for front in record.fronts}
        for gateway in (Gateway.of(home, front) for front in fronts.values()):
            paths += [gateway.access_log, gateway.error_log]
        for path in paths:
            _cap(path)
        self._room = _room(home)


def open_for(home: Home, name: str, launch: Launch) -> str:
    directory = home.logs(name)
    disk.directory(directory, 0o711)
    serials = sorted(int(stem) for entry in os.listdir(directory) if (stem := entry.removesuffix(".log")).isdigit())
    live = {entry.partition("-")[0] for entry in os.listdir(home.launches(name))}
    for serial in serials[:-KEPT_FILES]:
        if str(serial) not in live:
            disk.remove(f"{directory}/{serial}.log")
            disk.remove(f"{directory}/{serial}.log.1")
    return home.log(name, launch)


def _room(home: Home) -> int:
    with contextlib.suppress(OSError):
        found = os.statvfs(home.path)
        return found.f_bfree * found.f_frsize
    return 0


def _cap(path: str) -> None:
    """Move the end of an oversized log to `path.1`, and empty it."""
    with contextlib.suppress(OSError):
        if os.stat(path).st_size > MOST_BYTES:
            with open(path, "r+b") as log:
                log.seek(-KEPT_BYTES, os.SEEK_END)
                end = log.read(KEPT_BYTES)
                log.truncate(0)
            disk.write(f"{path}.1", end, 0o600)
