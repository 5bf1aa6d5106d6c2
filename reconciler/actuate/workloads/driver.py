"""The narrow interface between a launch and whatever runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from reconciler.actuate.workloads.stopping import Stopper
from reconciler.linux.access import User
from reconciler.linux.processes import ProcessId
from reconciler.model.record import Launch
from reconciler.model.target import Target


@dataclass(frozen=True)
class Job:
    target: Target
    launch: Launch
    argv: list[str]
    directory: str
    environment: dict[str, str]
    private: dict[str, str]
    """Files that only the reconciler can read. Each variable is to name a copy that only the app can."""
    descriptors: tuple[str, ...]
    """The variables whose files are also opened as descriptors, from 3 on."""
    log: str
    """It has a pipe to the keeper while the driver starts the launch."""
    user: User | None
    lock: int | None = None
    """The lock on its state directory, for its processes to inherit."""


class Driver(Protocol):
    """Observing needs no method: a driver reports a `ProcessId`, whose death the loop hears of."""

    def prepare(self, job: Job) -> None:
        """Make the state directory, and refuse what the app could not reach. It runs in a thread."""

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        """Whatever a crash leaves running before `record` has returned, `stop` must be able to find."""

    async def stop(self, launch: Launch, stopper: Stopper | None, grace: float) -> tuple[str, ...]:
        """Return what had to be killed, once every process has gone. With no `stopper`, it may never have started."""
