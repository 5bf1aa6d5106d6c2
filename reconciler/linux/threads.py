"""Runs work that may hang in the kernel, such as a look at a stalled mount, without hanging the loop.

The threads here are daemons and unlimited in number. One that never returns takes no place in a
pool that other targets need, and does not keep the program from exiting.
"""

import asyncio
import errno
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, Generic, TypeVar

from reconciler.errors import Refusal

T = TypeVar("T")
Inbox = queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]]

PATIENCE = 0.5
PATIENCE_WHILE_STALLED = 0.02
"""Many targets may read from one stalled mount, and each waits once."""
BROKEN_MOUNT = (errno.EIO, errno.ENOTCONN, errno.ECONNABORTED, errno.ESTALE, errno.ETIMEDOUT, errno.EHOSTDOWN)
"""These say as little about a file as a stall does."""
MAX_IDLE_THREADS = 2

_idle: list[Inbox] = []
"""The threads that wait for work. They hold nothing of earlier work."""


async def run(work: Callable[[], T]) -> T:
    """Await the result of `work`. If the caller is cancelled, work that has begun goes on."""
    return await asyncio.wrap_future(_submit(work))


class StallGuard(Generic[T]):
    """Reads facts for callers that cannot await, giving the last answer in place of one that hangs."""

    def __init__(self) -> None:
        self._answers: dict[str, T] = {}
        self._stalled: dict[str, futures.Future[T]] = {}

    def read(self, path: str, work: Callable[[], T]) -> T:
        """Return what `work` finds at `path`. Raises Refusal if that hangs and has never answered."""
        self._stalled = {other: future for other, future in self._stalled.copy().items() if not future.done()}
        if path not in self._stalled:
            self._refresh(path, work)
        if path not in self._answers:
            raise Refusal(f"{path} does not answer; its file system may be stalled")
        return self._answers[path]

    def _refresh(self, path: str, work: Callable[[], T]) -> None:
        """Replace the answer for `path`, unless the work hangs or meets a broken mount."""
        is_hurried = self._stalled and path in self._answers
        future = _submit(work)
        if not futures.wait([future], PATIENCE_WHILE_STALLED if is_hurried else PATIENCE).done:
            self._stalled[path] = future
        elif getattr(future.exception(), "errno", None) not in BROKEN_MOUNT:
            self._answers[path] = future.result()


def _submit(work: Callable[[], T]) -> futures.Future[T]:
    """Give the work to an idle thread, or to a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    future: futures.Future[T] = futures.Future()
    inbox.put((work, future))
    return future


def _serve(inbox: Inbox) -> None:
    while True:
        _complete(*inbox.get())
        if len(_idle) >= MAX_IDLE_THREADS:
            return
        _idle.append(inbox)


def _complete(work: Callable[[], T], future: futures.Future[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
