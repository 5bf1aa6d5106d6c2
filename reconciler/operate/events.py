"""`reconcile events`."""

import contextlib
import time
from collections.abc import Iterator

from reconciler.errors import Refusal, unknown_target
from reconciler.store.context import Context
from reconciler.store.database import Event

POLL_SECONDS = 0.1


def events(context: Context, target: str | None, last: int, *, follow: bool) -> Iterator[Event]:
    if target:
        _require_known(context, target)
    seen = 0
    while True:
        # Opened anew each time, as a store that no loop has open is read as a snapshot.
        with contextlib.closing(context.open(writable=False)) as store:
            newest = store.last_event()
            found = store.events(target=target, after=seen, last=last)
        seen, last = max([newest, *(event.id for event in found)]), -1
        yield from found
        if not follow:
            return
        time.sleep(POLL_SECONDS)


def _require_known(context: Context, target: str) -> None:
    with contextlib.closing(context.open(writable=False)) as store:
        if target not in (names := store.names()):
            raise Refusal(unknown_target(target, names))
