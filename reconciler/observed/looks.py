"""The observations that take time, and that `diff` therefore asks for by name."""

import asyncio
import threading
from collections.abc import Callable

from reconciler.desired.settings import Settings
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.facts import Proof, Result
from reconciler.model.record import Started
from reconciler.observed import clock, odin, preflight, prover, state


class Looker:
    def __init__(self, home: Home, settings: Settings, time: Callable[[], float]) -> None:
        self._home, self._settings = home, settings
        self._time = time
        self._topology = odin.Topology(settings.odin)
        self._reading_topology = threading.Lock()
        self._prover = prover.Prover(home, time)

    async def look(self, action: actions.Look) -> Result:
        match action:
            case actions.Challenge(launch, via="odin") if launch.started:
                return Result(value=await asyncio.to_thread(self._ask_odin, action, launch.started))
            case actions.Challenge():
                return Result(value=await self._prover.prove(action))
            case actions.Fingerprint():
                return Result(value=await asyncio.to_thread(state.fingerprint, self._home.state(action.target)))
            case actions.AwaitIdle():
                await prover.await_idle(action.launch.backend)
            case actions.Preflight():
                preflight.check(action, self._home, self._settings)
            case _:
                raise TypeError(f"nobody performs {action.kind}")
        return Result()

    def _ask_odin(self, asked: actions.Challenge, started: Started) -> Proof:
        """In a thread, as its store may be megabytes."""
        with self._reading_topology:
            return self._topology.proof(asked, started, self._time(), clock.wall_ms())
