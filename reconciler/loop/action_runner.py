"""One target's actions, from the pass that asks for them to their results."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence

from reconciler.errors import Refusal, describe
from reconciler.model.actions import Action
from reconciler.model.facts import Result

log = logging.getLogger(__name__)

PATIENCE = 2.0
"""How long a pass waits for an action. One that stalls goes on, and so do the passes that see deaths and deadlines."""


class ActionRunner:
    def __init__(
        self,
        target: str,
        perform: Callable[[str, Action], Awaitable[Result]],
        report: Callable[[Action, Result], None],
    ) -> None:
        self._target, self._perform, self._report = target, perform, report
        self._background: dict[str, asyncio.Task[None]] = {}
        self._foreground: dict[str, asyncio.Task[None]] = {}
        self._cancelled: set[asyncio.Task[None]] = set()

    @property
    def under_way(self) -> Collection[str]:
        """The keys of the actions that have no result yet."""
        return self._background.keys() | self._foreground.keys()

    @property
    def stalled(self) -> bool:
        return bool(self._foreground)

    def keep_only(self, wanted: Sequence[Action]) -> None:
        for key in self._background.keys() - {action.key for action in wanted}:
            task = self._background.pop(key)
            task.cancel()
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)

    async def begin(self, actions: Sequence[Action]) -> None:
        """Returns once all but the background actions have ended, or stalled."""
        for action in actions:
            if not action.background:
                task = self._foreground[action.key] = asyncio.create_task(self._run(action))
                await asyncio.wait([task], timeout=PATIENCE)
        for action in actions:
            if action.background:
                self._background[action.key] = asyncio.create_task(self._run(action))

    async def close(self) -> None:
        self.keep_only(())
        for task in self._foreground.values():
            task.cancel()
        await asyncio.gather(*self._cancelled, *self._foreground.values(), return_exceptions=True)

    async def _run(self, action: Action) -> None:
        try:
            result = await self._perform(self._target, action)
        except Exception as error:
            if not isinstance(error, Refusal | OSError):
                log.exception("%s: `%s` failed", self._target, action.kind)
            result = Result(describe(error))
        tasks = self._background if action.background else self._foreground
        if tasks.get(action.key) is asyncio.current_task():
            del tasks[action.key]
        self._report(action, result)
