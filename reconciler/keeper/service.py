"""The keeper's own loop. It works in the home, so that it follows a home that is moved and notices one deleted."""

import fcntl
import os
import select
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reconciler.keeper import direct, segments
from reconciler.keeper.guard import Guard
from reconciler.keeper.layout import Layout, entries, lock_offset
from reconciler.keeper.pipes import Pipe

TICK_SECONDS = 0.25
SWEEP_SECONDS = 2.0
GATHER_SECONDS = 0.002
"""A pause after a round that moved little, so that a chatty app costs one write for many lines."""
LINGER_SECONDS = 1.0
"""With nothing to keep but a loop running, a new launch is likely to follow."""


def has_work(layout: Layout) -> bool:
    return bool(entries(layout.pipes)) or direct.has_writers(layout)


class Keeper:
    def __init__(self, command: list[str], limit: int, lock: int) -> None:
        """`command` started this process, but for its last word. That is `lock`, which came locked."""
        self._command, self._lock = command, lock
        self._layout, self._budget = Layout("."), segments.Retention(limit)
        self._events = select.epoll()
        self._pipes: dict[int, Pipe] = {}
        self._guard: Guard | None = None
        self._wake = os.open(self._layout.wake, os.O_RDONLY | os.O_NONBLOCK)
        self._events.register(self._wake, select.EPOLLIN | select.EPOLLET)
        self._untrimmed = set(direct.gateways(self._layout))
        self._swept = self._last_needed = time.monotonic()
        self._free_bytes = _free_bytes()
        self._is_asked_to_end = False

    def run(self) -> None:
        """Until nothing is left to keep. After a signal, the guard carries on."""
        if not self._take_lock():
            return
        inherited = _inherited_pipes()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._ask_to_end)
        self._replace_guard()
        self._follow_loop()
        for descriptor in inherited:
            os.close(descriptor)
        self._sweep()
        next_tick = 0.0
        while not self._is_asked_to_end:
            if time.monotonic() >= next_tick or not self._pipes:
                if self._is_finished():
                    self._trim()
                    self._dismiss_guard()
                    return
                self._tick()
                next_tick = time.monotonic() + TICK_SECONDS
            self._serve(self._events.poll(TICK_SECONDS))

    def _ask_to_end(self, *_: object) -> None:
        self._is_asked_to_end = True

    def _serve(self, events: list[tuple[int, int]]) -> None:
        """Each pipe gets one block in a round, so that a flood holds up no other app."""
        ready = {descriptor for descriptor, _ in events}
        moved = [self._move(self._pipes[descriptor]) for descriptor in ready & self._pipes.keys()]
        if self._guard and self._guard.descriptor in ready:
            self._replace_guard()
        if self._wake in ready:
            self._follow_loop()
        if moved and 0 < max(moved) < segments.BLOCK_BYTES // 4:
            time.sleep(GATHER_SECONDS)

    def _move(self, pipe: Pipe) -> int:
        with self._changing(os.path.basename(pipe.path)):
            moved = pipe.move()
            if moved is None:
                self._events.unregister(pipe.descriptor)
                del self._pipes[pipe.descriptor]
                pipe.remove()
                self._untrimmed.add(os.path.dirname(pipe.log))
        if pipe.has_rotated:
            pipe.has_rotated = False
            self._untrimmed.add(os.path.dirname(pipe.log))
            self._trim()
        return moved or 0

    def _follow_loop(self) -> None:
        """Take up new pipes, and make way for another version or limit."""
        self._loop_is_running()
        if self._is_disowned():
            return
        known = {os.path.basename(pipe.path) for pipe in self._pipes.values()}
        for entry in set(entries(self._layout.pipes)) - known:
            with suppress(OSError):  # The next sweep tries again.
                pipe = Pipe(f"{self._layout.pipes}/{entry}", self._layout.log(entry), self._budget.segment_bytes)
                self._pipes[pipe.descriptor] = pipe
                self._events.register(pipe.descriptor, select.EPOLLIN)
                self._untrimmed.add(os.path.dirname(pipe.log))
        with suppress(OSError):
            with open(self._layout.command, "rb") as file:
                wanted = os.fsdecode(file.read()).split("\0")
            if wanted != self._command and os.access(wanted[0], os.X_OK):
                self._become(wanted)

    def _become(self, command: list[str]) -> None:
        """The pipes stay open across the exec, so that the last words of an app that ends meanwhile are kept."""
        self._dismiss_guard()
        for descriptor in self._pipes:
            os.set_inheritable(descriptor, True)
        try:
            os.execve(command[0], [*command, str(self._lock)], {})
        finally:
            for descriptor in self._pipes:
                os.set_inheritable(descriptor, False)

    def _tick(self) -> None:
        """A flood from nginx could fill a disk between two sweeps. One cheap call notices it."""
        if self._guard is None:
            self._replace_guard()
        is_flooded = self._free_bytes - _free_bytes() > self._budget.segment_bytes
        if is_flooded or time.monotonic() - self._swept > SWEEP_SECONDS:
            self._follow_loop()
            self._sweep()

    def _sweep(self) -> None:
        for gateway in direct.gateways(self._layout):
            with suppress(OSError):
                if direct.rotate_gateway(gateway, self._budget.segment_bytes):
                    self._untrimmed.add(gateway)
        for entry in entries(self._layout.direct):
            log = self._layout.log(entry)
            if direct.size(log) >= self._budget.segment_bytes:
                with suppress(OSError), self._changing(entry):
                    direct.rotate_in_place(log, self._budget.limit)
                self._untrimmed.add(os.path.dirname(log))
        self._trim()
        self._swept, self._free_bytes = time.monotonic(), _free_bytes()

    def _trim(self) -> None:
        if not self._untrimmed:
            return
        layout = self._layout
        in_use = {layout.log(entry) for entry in (*entries(layout.pipes), *direct.being_written(layout))}
        while self._untrimmed:
            directory = self._untrimmed.pop()
            in_use.update(f"{directory}/{name}" for name in direct.GATEWAY_LOGS)
            with suppress(OSError):
                self._budget.trim(directory, in_use)

    def _is_finished(self) -> bool:
        if _home_is_deleted():
            return True
        if self._pipes or (not self._is_disowned() and has_work(self._layout)):
            self._last_needed = time.monotonic()
            return False
        if self._is_disowned():
            return True
        if time.monotonic() - self._last_needed < LINGER_SECONDS and self._loop_is_running():
            return False
        # The loop adds work and then tries the lock. So either it finds the lock free, or this finds its work.
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        return not (has_work(self._layout) and self._take_lock())

    def _take_lock(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _is_disowned(self) -> bool:
        """Whether its directory was deleted. It then serves the pipes that it has, and a new keeper all others."""
        return os.fstat(self._lock).st_nlink == 0

    def _loop_is_running(self) -> bool:
        """It also empties the pipe through which the loop wakes the keeper."""
        try:
            while os.read(self._wake, segments.BLOCK_BYTES):
                pass
        except BlockingIOError:
            return True
        return False

    def _replace_guard(self) -> None:
        self._dismiss_guard()
        with suppress(OSError):  # The next tick tries again.
            self._guard = Guard([*self._command, str(self._lock)])
            self._events.register(self._guard.descriptor, select.EPOLLERR)

    def _dismiss_guard(self) -> None:
        if self._guard:
            self._guard.dismiss()
            self._guard = None

    @contextmanager
    def _changing(self, entry: str) -> Iterator[None]:
        """Tell readers that some of a log's output is in neither its pipe nor its file."""
        fcntl.lockf(self._lock, fcntl.LOCK_EX, 1, lock_offset(entry))
        try:
            yield
        finally:
            fcntl.lockf(self._lock, fcntl.LOCK_UN, 1, lock_offset(entry))


def _inherited_pipes() -> list[int]:
    """Those that the keeper before this one left open."""
    inherited = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor) and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.set_inheritable(descriptor, False)
                inherited.append(descriptor)
    return inherited


def _free_bytes() -> int:
    found = os.statvfs(".")
    return found.f_bfree * found.f_frsize


def _home_is_deleted() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
