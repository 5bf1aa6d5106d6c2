"""The narrow interface between a launch and whatever runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from reconciler.model.record import Launch, ProcessId
from reconciler.model.target import Target
from reconciler.observed.access import User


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
    user: User | None


class Driver(Protocol):
    """Observing needs no method: a driver reports a `ProcessId`, whose death the loop hears of."""

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        """Whatever a crash leaves running before `record` has returned, `stop` must be able to find."""

    async def stop(self, launch: Launch, directory: str, grace: float) -> None:
        """Return only when every process of the launch has gone. It may never have started."""
