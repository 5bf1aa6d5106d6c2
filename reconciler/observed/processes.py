"""Processes, by an identity that pid reuse cannot confuse."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.model.record import ProcessId
from reconciler.observed import clock, pidfd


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


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]
