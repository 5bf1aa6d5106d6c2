"""Reads the stored events for `reconcile events`."""

import contextlib
import time
from collections.abc import Iterator

from reconciler.errors import Refusal, unknown_target
from reconciler.store.context import Context
from reconciler.store.events import Event

POLL_SECONDS = 0.1
NO_LIMIT = -1


def read_events(context: Context, target: str | None, *, last: int, follow: bool) -> Iterator[Event]:
    """Yield the last events of a target, or of all, oldest first. With `follow`, go on with each new one."""
    if target:
        _require_known(context, target)
    seen_id, limit = 0, last
    while True:
        # Opened anew each time, as a store that no loop has open is read as a snapshot.
        with contextlib.closing(context.open(writable=False)) as store:
            newest_id = store.events.last_id()
            events = store.events.select(target=target, after=seen_id, last=limit)
        yield from events
        if not follow:
            return
        seen_id = max([newest_id, *(event.id for event in events)])
        limit = NO_LIMIT
        time.sleep(POLL_SECONDS)


def _require_known(context: Context, target: str) -> None:
    with contextlib.closing(context.open(writable=False)) as store:
        if target not in (names := store.names()):
            raise Refusal(unknown_target(target, names))
