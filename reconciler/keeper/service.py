"""The keeper's own loop. It works in the home, so that it follows a home that is moved and notices one deleted."""

import os
import select
import signal
import stat
import time
from contextlib import suppress

from reconciler.keeper import direct, segments
from reconciler.keeper.guard import Guard
from reconciler.keeper.layout import Layout, entries
from reconciler.keeper.lock import KeeperLock
from reconciler.keeper.pipes import Pipe
from reconciler.keeper.sweeper import Sweeper

TICK_SECONDS = 0.25
GATHER_SECONDS = 0.002
"""A pause after a round that moved little, so that a chatty app costs one write for many lines."""
LITTLE_BYTES = segments.BLOCK_BYTES // 4
LINGER_SECONDS = 1.0
"""With nothing to keep but a loop running, a new launch is likely to follow."""


def has_work(layout: Layout) -> bool:
    """Whether anything writes a log in this home, or has left output in a pipe."""
    return bool(entries(layout.pipes)) or direct.has_writers(layout)


class Keeper:
    """Moves output from the pipes to the logs. Here, "the loop" is the reconciler's, which hands it the pipes."""

    def __init__(self, command: list[str], limit: int, lock_descriptor: int) -> None:
        """`command` started this process, but for its last word. That is `lock_descriptor`, which came locked."""
        self._command = command
        self._layout = Layout(".")
        self._lock = KeeperLock(lock_descriptor)
        self._events = select.epoll()
        self._pipes: dict[int, Pipe] = {}
        self._guard: Guard | None = None
        self._wake = os.open(self._layout.wake, os.O_RDONLY | os.O_NONBLOCK)
        self._events.register(self._wake, select.EPOLLIN | select.EPOLLET)
        self._sweeper = Sweeper(self._layout, self._lock, limit)
        self._last_needed = time.monotonic()
        self._is_asked_to_end = False

    def run(self) -> None:
        """Keep the logs until nothing is left to keep, or a signal comes. After a signal, the guard carries on."""
        if not self._lock.take():
            return
        self._take_over()
        next_tick = 0.0
        while not self._is_asked_to_end:
            if time.monotonic() >= next_tick or not self._pipes:
                if self._retire_if_unneeded():
                    self._sweeper.trim()
                    self._stop_guard()
                    return
                self._tick()
                next_tick = time.monotonic() + TICK_SECONDS
            self._serve({descriptor for descriptor, _ in self._events.poll(TICK_SECONDS)})

    def _take_over(self) -> None:
        """Pick up where the last keeper left off. The pipes that it passed on stay open until they are open anew."""
        inherited = _inherited_pipes()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._ask_to_end)
        self._replace_guard()
        self._follow_loop()
        for descriptor in inherited:
            os.close(descriptor)
        self._sweeper.sweep()

    def _ask_to_end(self, *_: object) -> None:
        self._is_asked_to_end = True

    def _tick(self) -> None:
        """Do the upkeep that no event announces."""
        if self._guard is None:
            self._replace_guard()
        if self._sweeper.is_due():
            self._follow_loop()
            self._sweeper.sweep()

    def _serve(self, ready: set[int]) -> None:
        """Handle one round of ready descriptors. Each pipe gets one block, so that a flood holds up no other app."""
        moved = [self._move_block(self._pipes[descriptor]) for descriptor in ready & self._pipes.keys()]
        if self._guard and self._guard.descriptor in ready:
            self._replace_guard()
        if self._wake in ready:
            self._follow_loop()
        if 0 < max(moved, default=0) < LITTLE_BYTES:
            time.sleep(GATHER_SECONDS)

    def _move_block(self, pipe: Pipe) -> int:
        """Move one block to the pipe's log, and return its size. A pipe that has ended is removed."""
        with self._lock.changing(pipe.entry):
            moved = pipe.move_block()
            if pipe.has_ended:
                self._events.unregister(pipe.descriptor)
                del self._pipes[pipe.descriptor]
                pipe.remove()
                self._sweeper.trim_later(pipe.log)
        if pipe.has_rotated:
            pipe.has_rotated = False
            self._sweeper.trim_later(pipe.log)
            self._sweeper.trim()
        return moved

    def _follow_loop(self) -> None:
        """Take up new pipes, and make way for another version or limit."""
        self._drain_wake_pipe()
        if not self._lock.is_deleted():
            self._open_new_pipes()
            self._become_wanted_keeper()

    def _open_new_pipes(self) -> None:
        known = {pipe.entry for pipe in self._pipes.values()}
        for entry in set(entries(self._layout.pipes)) - known:
            with suppress(OSError):  # The next sweep tries again.
                pipe = Pipe(self._layout, entry, self._sweeper.segment_bytes)
                self._pipes[pipe.descriptor] = pipe
                self._events.register(pipe.descriptor, select.EPOLLIN)
                self._sweeper.trim_later(pipe.log)

    def _become_wanted_keeper(self) -> None:
        """Replace this process, if the loop wants a keeper with another command."""
        with suppress(OSError):
            with open(self._layout.command, "rb") as file:
                wanted = os.fsdecode(file.read()).split("\0")
            if wanted != self._command and os.access(wanted[0], os.X_OK):
                self._exec(wanted)

    def _exec(self, command: list[str]) -> None:
        """Turn into another keeper. The pipes stay open, so the last words of an app that ends meanwhile are kept."""
        self._stop_guard()
        for descriptor in self._pipes:
            os.set_inheritable(descriptor, True)
        try:
            os.execve(command[0], [*command, str(self._lock.descriptor)], {})
        finally:
            for descriptor in self._pipes:
                os.set_inheritable(descriptor, False)

    def _retire_if_unneeded(self) -> bool:
        """Give way to a future keeper if there is nothing left for this one, and return whether it has."""
        if _home_is_deleted():
            return True
        if self._pipes or (not self._lock.is_deleted() and has_work(self._layout)):
            self._last_needed = time.monotonic()
            return False
        if self._lock.is_deleted():
            return True
        if time.monotonic() - self._last_needed < LINGER_SECONDS:
            loop_is_running = self._drain_wake_pipe()
            if loop_is_running:
                return False
        # The loop adds work and then tries the lock. So either it finds the lock free, or this finds its work.
        self._lock.release()
        carries_on = has_work(self._layout) and self._lock.take()
        return not carries_on

    def _drain_wake_pipe(self) -> bool:
        """Empty the pipe through which the loop wakes the keeper, and return whether a loop has it open."""
        try:
            while os.read(self._wake, segments.BLOCK_BYTES):
                pass
        except BlockingIOError:
            return True
        return False

    def _replace_guard(self) -> None:
        self._stop_guard()
        with suppress(OSError):  # The next tick tries again.
            self._guard = Guard([*self._command, str(self._lock.descriptor)])
            self._events.register(self._guard.descriptor, select.EPOLLERR)

    def _stop_guard(self) -> None:
        if self._guard:
            self._guard.stop()
            self._guard = None


def _inherited_pipes() -> list[int]:
    """Return the pipes that the keeper before this one left open, and keep them from any program that this starts."""
    inherited = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor) and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.set_inheritable(descriptor, False)
                inherited.append(descriptor)
    return inherited


def _home_is_deleted() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
