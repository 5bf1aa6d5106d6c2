"""Processes, by an identity that pid reuse cannot confuse."""

import asyncio
import contextlib
import functools
import hashlib
import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.record import ProcessId
from reconciler.observed import clock, pidfd

MARKER = "RECONCILE_LAUNCH"
"""In the environment of every launch, so that what escapes its session can still be found."""
SUCCESS = "exited with status 0"


class Stat(NamedTuple):
    ended: bool
    session: int
    start_ticks: int


def proc(pid: int, name: str) -> bytes:
    """A file under /proc, or nothing if the process has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def stat(pid: int) -> Stat | None:
    fields = proc(pid, "stat").rpartition(b")")[2].split()
    # A leader that ended before its other threads shows as a zombie while they run on.
    return Stat(fields[0] in b"ZX" and int(fields[17]) <= 1, int(fields[3]), int(fields[19])) if fields else None


def identify(pid: int) -> ProcessId | None:
    found = stat(pid)
    return ProcessId(clock.boot_id(), pid, found.start_ticks) if found else None


def exists(process: ProcessId) -> bool:
    """True of a zombie too, whose pid and session nobody else can have yet."""
    return identify(process.pid) == process


def alive(process: ProcessId) -> bool:
    found = stat(process.pid) if process.boot == clock.boot_id() else None
    return found is not None and found.start_ticks == process.start_ticks and not found.ended


def open_pidfd(process: ProcessId) -> int | None:
    try:
        descriptor = pidfd.of(process.pid)
    except OSError:
        return None
    if exists(process):
        return descriptor
    os.close(descriptor)
    return None


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in proc(pid, f"task/{thread}/children").split()]


def descendants(pid: int) -> Iterator[int]:
    yield pid
    for child in children(pid):
        yield from descendants(child)


def brand(marker: str) -> int:
    """The launch's `ulimit -m`, in KiB. Linux ignores that limit, but a child inherits it whatever its environment."""
    return 1 << 52 | int.from_bytes(hashlib.sha256(os.fsencode(marker)).digest()[:6])


def members(leader: ProcessId, marker: str, directory: str) -> list[ProcessId]:
    """Every live process of a launch: those that carry its marker or brand, and those in its session.

    Once the leader is reaped its session id can be reused, so then only a member that still works
    in the launch's directory counts.
    """
    if leader.boot != clock.boot_id():
        return []
    needle, anchored, found = f"{MARKER}={marker}\0".encode(), exists(leader), []
    limit = b" %d " % (brand(marker) * 1024)
    census = _Census.take()
    for pid, each in census.stats.items():
        if each is None or each.ended or each.start_ticks < leader.start_ticks:
            continue
        in_session = each.session == leader.pid and (anchored or _works_in(pid, directory))
        if in_session or limit in census.read(pid, "limits") or needle in census.read(pid, "environ"):
            found.append(ProcessId(leader.boot, pid, each.start_ticks))
    return found


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


class _Census:
    """One walk of /proc, shared by all who were waiting when it began. Or stopping n launches would take n² reads."""

    _lock = threading.Lock()
    _latest: "weakref.ref[_Census] | None" = None

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.stats = {pid: stat(pid) for pid in pids()}
        self.read = functools.cache(proc)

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


@dataclass
class _Watch:
    descriptor: int
    ending: str | None
    wakers: set[Callable[[], None]] = field(default_factory=set)


class Exits:
    """Hears of a death through a pidfd, the moment it happens."""

    def __init__(self) -> None:
        self._watches: dict[ProcessId, _Watch] = {}

    def ending(self, process: ProcessId, wake: Callable[[], None]) -> str | None:
        """How the process ended, or None while it lives. `wake` is called when that changes."""
        watch = self._watches.get(process)
        if watch is None:
            descriptor = open_pidfd(process)
            if descriptor is None:
                return None if alive(process) else "is gone"
            watch = self._watches[process] = _Watch(descriptor, None if alive(process) else _ending(descriptor))
            if watch.ending is None:
                asyncio.get_running_loop().add_reader(descriptor, self._ended, watch)
        watch.wakers.add(wake)
        return watch.ending

    async def wait(self, process: ProcessId, seconds: float) -> str | None:
        """How the process ended, if it does in time."""
        ended = asyncio.Event()
        if self.ending(process, ended.set) is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), None if math.isinf(seconds) else seconds)
        return self.ending(process, ended.set)

    def forget(self, process: ProcessId) -> None:
        """Collect a dead child. Until then it keeps its pid, and so its session, from being reused."""
        watch = self._watches.pop(process, None)
        descriptor = watch.descriptor if watch else open_pidfd(process)
        if descriptor is not None:
            asyncio.get_running_loop().remove_reader(descriptor)
            with contextlib.suppress(ChildProcessError):
                os.waitid(pidfd.WAIT_ON_PIDFD, descriptor, os.WEXITED | os.WNOHANG)
            os.close(descriptor)

    def close(self) -> None:
        for process in list(self._watches):
            self.forget(process)

    def _ended(self, watch: _Watch) -> None:
        asyncio.get_running_loop().remove_reader(watch.descriptor)
        watch.ending = _ending(watch.descriptor)
        for wake in watch.wakers:
            wake()


def _ending(descriptor: int) -> str:
    try:
        status = os.waitid(pidfd.WAIT_ON_PIDFD, descriptor, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        status = None  # Only its parent learns how an adopted process ended.
    if status is None:
        return "ended"
    if status.si_code == os.CLD_EXITED:
        return f"exited with status {status.si_status}"
    return f"was ended by signal {status.si_status} ({signal.strsignal(status.si_status)})"
