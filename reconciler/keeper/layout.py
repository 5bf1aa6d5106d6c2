"""The files through which the loop, the keeper and the readers of logs meet. Only the home's owner can reach them."""

import os
import time
from contextlib import suppress


class Layout:
    def __init__(self, home: str) -> None:
        self.home = home
        self.directory = f"{home}/keeper"
        self.pipes = f"{self.directory}/pipes"
        """A named pipe for each log that is being written."""
        self.direct = f"{self.directory}/direct"
        """For each log that a launch writes by itself, a link that holds the launch's pid."""
        self.lock = f"{self.directory}/lock"
        """Locked as a whole while a keeper lives, and at a log's own byte while that log is being changed."""
        self.command = f"{self.directory}/command"
        """The command line of the keeper that the loop wants, with a NUL between its words."""
        self.wake = f"{self.directory}/wake"
        """A pipe that the loop holds open, and writes to when it has added to `pipes`."""
        self.crash = f"{self.directory}/crash"

    def log(self, entry: str) -> str:
        file, _, target = entry.partition("@")
        return f"{self.home}/targets/{target}/logs/{file}"


def pipe_of(log: str) -> str:
    """Where a target's log has its pipe, if it has one. For any other file, a path that cannot be opened."""
    layout = _layout_around(log)
    return f"{layout.pipes}/{entry_of(log)}" if layout else ""


def await_idle(log: str, seconds: float) -> None:
    """Wait until the keeper holds none of the log's output in memory. It takes no lock, so it holds up no app."""
    layout, deadline = _layout_around(log), time.monotonic() + seconds
    if layout is None:
        return
    with suppress(FileNotFoundError), open(layout.lock, "rb", buffering=0) as lock:
        lock.seek(lock_offset(entry_of(log)))
        while _is_locked(lock.fileno()) and time.monotonic() < deadline:
            time.sleep(0.0002)


def entry_of(log: str) -> str:
    """The name of a target's log in `pipes` and `direct`."""
    directory, file = os.path.split(log)
    return f"{file}@{os.path.basename(os.path.dirname(directory))}"


def lock_offset(entry: str) -> int:
    return int.from_bytes(os.fsencode(entry)) % 2_000_000_011


def entries(directory: str) -> list[str]:
    """The names in a directory that may be missing, without those of files that are still being made."""
    try:
        return [name for name in os.listdir(directory) if not name.startswith(".")]
    except OSError:
        return []


def _layout_around(log: str) -> Layout | None:
    match log.rsplit("/", 4):
        case [home, "targets", _, "logs", _]:
            return Layout(home)
    return None


def _is_locked(descriptor: int) -> bool:
    try:
        os.lockf(descriptor, os.F_TEST, 1)
    except (BlockingIOError, PermissionError):
        return True
    return False
