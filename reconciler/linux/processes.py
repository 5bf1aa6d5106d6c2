"""Processes, by an identity that pid reuse cannot confuse."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.linux import clock, pidfd


@dataclass(frozen=True)
class ProcessId:
    """Names one process for ever: a pid alone can be reused."""

    boot: str
    pid: int
    start_ticks: int


class Stat(NamedTuple):
    ended: bool
    parent: int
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
    if not fields:
        return None
    # A leader that ended before its other threads shows as a zombie while they run on.
    ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    return Stat(ended, parent=int(fields[1]), session=int(fields[3]), start_ticks=int(fields[19]))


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
        descriptor = pidfd.open_for(process.pid)
    except OSError:
        return None
    if exists(process):
        return descriptor
    os.close(descriptor)
    return None


def parent(pid: int) -> int | None:
    """The pid of the process's parent, or None if the process has ended."""
    found = stat(pid)
    return found.parent if found and not found.ended else None


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in proc(pid, f"task/{thread}/children").split()]


def live_children(pid: int) -> list[ProcessId]:
    identified = (identify(child) for child in children(pid))
    return [child for child in identified if child and alive(child)]


def descendants(pid: int) -> Iterator[int]:
    yield pid
    for child in children(pid):
        yield from descendants(child)


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def name(pid: int) -> str:
    return proc(pid, "comm").decode(errors="replace").strip()


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal, or ignores it."""
    return _in_mask(pid, "SigCgt", number) or _in_mask(pid, "SigIgn", number)


def blocks(pid: int, number: int) -> bool:
    """Whether the process holds the signal back, as one does that reads it from a descriptor."""
    return _in_mask(pid, "SigBlk", number)


def is_namespace_init(pid: int) -> bool:
    """Whether it is pid 1 of a namespace of its own."""
    return bool(re.search(rb"^NSpid:.*\s\d+\s+1$", proc(pid, "status"), re.MULTILINE))


def _in_mask(pid: int, mask: str, number: int) -> bool:
    found = re.search(rf"^{mask}:\s+(\w+)".encode(), proc(pid, "status"), re.MULTILINE)
    return bool(found and int(found[1], 16) >> (number - 1) & 1)


def is_still(pid: int) -> bool:
    """Whether every thread of the process has stopped or ended."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return True
    states = (proc(pid, f"task/{thread}/stat").rpartition(b")")[2][1:2] for thread in threads)
    return all(state in b"TtZX" for state in states)
