"""Keeps output within bounds. Apps write straight to their files, so that no pipe ties them to the loop."""

import contextlib
import os

from reconciler.actuate import disk
from reconciler.home import Home
from reconciler.model.record import Launch

MOST_BYTES = 10 * 1024 * 1024
KEPT_BYTES = 1024 * 1024
KEPT_FILES = 10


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


def cap(path: str) -> bool:
    """Move the end of an oversized log to `path.1` and empty it. Says whether it was oversized."""
    try:
        if os.stat(path).st_size <= MOST_BYTES:
            return False
        with open(path, "r+b") as log:
            log.seek(-KEPT_BYTES, os.SEEK_END)
            end = log.read(KEPT_BYTES)
            log.truncate(0)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        disk.write(f"{path}.1", end, 0o600)
    return True
