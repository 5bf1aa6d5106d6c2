"""Stops every target in order, so that none loses its database while it is still finishing its work."""

from collections.abc import Mapping

from reconciler.desired import ordering
from reconciler.loop.worker import Worker
from reconciler.model.facts import Request


class Halt:
    """One `down --all`, or the host's shutdown. A provider is asked once its dependents have stopped."""

    def __init__(self, request: Request, workers: Mapping[str, Worker]) -> None:
        self.request = request
        stages = ordering.stopping_stages({name: worker.record for name, worker in workers.items()})
        self._stages = [[workers[name] for name in stage] for stage in stages]
        self._asked: list[Worker] = []
        self.advance()

    def advance(self) -> None:
        """Ask the next stage, if the last one has nothing more to do by itself."""
        if self._stages and not any(worker.busy for worker in self._asked):
            self._asked = self._stages.pop(0)
            for worker in self._asked:
                worker.request(self.request)
