"""Runs long work on files in a thread, which is told to stop if nobody wants its result any more."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def run(work: Callable[[threading.Event], T]) -> T:
    """Return the result of `work(stop)`.

    If the caller is cancelled, set `stop` and wait for the thread to end, so that nothing is written afterwards.
    """
    stop = threading.Event()
    future = asyncio.get_running_loop().run_in_executor(None, work, stop)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(future, return_exceptions=True)
        raise
