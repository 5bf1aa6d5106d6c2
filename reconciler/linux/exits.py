"""How processes end, heard the moment it happens."""

import asyncio
import contextlib
import math
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field

from reconciler.linux import pidfd, processes
from reconciler.linux.processes import ProcessId

SUCCESS = "exited with status 0"


@dataclass
class _Watch:
    descriptor: int
    ending: str | None
    wakers: set[Callable[[], None]] = field(default_factory=set)


class Exits:
    def __init__(self) -> None:
        self._watches: dict[ProcessId, _Watch] = {}

    def ending(self, process: ProcessId, wake: Callable[[], None]) -> str | None:
        """How the process ended, or None while it lives. `wake` is called when that changes."""
        watch = self._watches.get(process)
        if watch is None:
            descriptor = processes.open_pidfd(process)
            if descriptor is None:
                return None if processes.alive(process) else "is gone"
            watch = self._watches[process] = _Watch(
                descriptor, None if processes.alive(process) else _ending(descriptor)
            )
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
        descriptor = watch.descriptor if watch else processes.open_pidfd(process)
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
