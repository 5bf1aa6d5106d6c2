"""All the processes of one launch, with those that have left its session."""

import functools
import hashlib
import os
import threading
import time
import weakref

from reconciler.linux import clock, processes
from reconciler.linux.processes import ProcessId

MARKER = "RECONCILE_LAUNCH"
"""In the environment of every launch, so that what escapes its session can still be found."""


def rlimit_tag(marker: str) -> int:
    """The launch's `ulimit -m`, in KiB. Linux ignores that limit, but a child inherits it whatever its environment."""
    return 1 << 52 | int.from_bytes(hashlib.sha256(os.fsencode(marker)).digest()[:6])


def of_launch(leader: ProcessId | None, marker: str, directory: str) -> list[ProcessId]:
    """Every live process of a launch: those that carry its marker or brand, and those in its leader's session.

    Once the leader is reaped its session id can be reused, so then only a member that still works
    in the launch's directory counts.
    """
    if leader and leader.boot != clock.boot_id():
        return []
    needle, limit = os.fsencode(f"{MARKER}={marker}\0"), b" %d " % (rlimit_tag(marker) * 1024)
    anchored, census, found = leader and processes.exists(leader), _Census.take(), []
    for pid, each in census.stats.items():
        if each is None or each.ended or (leader and each.start_ticks < leader.start_ticks):
            continue
        in_session = leader and each.session == leader.pid and (anchored or _works_in(pid, directory))
        if in_session or limit in census.read(pid, "limits") or needle in census.read(pid, "environ"):
            found.append(ProcessId(clock.boot_id(), pid, each.start_ticks))
    return found


class _Census:
    """One walk of /proc, shared by all who were waiting when it began. Or stopping n launches would take n² reads."""

    _lock = threading.Lock()
    _latest: "weakref.ref[_Census] | None" = None

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.stats = {pid: processes.stat(pid) for pid in processes.pids()}
        self.read = functools.cache(processes.proc)

    @classmethod
    def take(cls) -> "_Census":
        asked = time.monotonic()
        with cls._lock:
            census = cls._latest() if cls._latest else None
            if census is None or census.began <= asked:
                census = cls()
                cls._latest = weakref.ref(census)
            return census


def _works_in(pid: int, directory: str) -> bool:
    try:
        return f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(f"{os.path.realpath(directory)}/")
    except OSError:
        return False
