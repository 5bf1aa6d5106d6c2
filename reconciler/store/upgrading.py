"""Decides when a command may migrate the store: only while it holds the home's lock, so never under an older loop."""

import time

from reconciler import control
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.store import schema
from reconciler.store.database import Store

WAIT_SECONDS = 30.0
"""How long to wait for another command that holds the lock, and may be migrating."""
POLL_SECONDS = 0.1
ANSWERS_OF_AN_OLDER_LOOP = 5
"""A loop of this version answers too if an older store is put in its place, but then stops and migrates that."""


def open_upgraded(home: Home) -> Store:
    """Open the store for writing, after migrating it if need be. The caller does not hold the home's lock.

    Raises Refusal if a loop of an older version runs. That could read neither the migrated store nor a new request.
    """
    deadline, answers = time.monotonic() + WAIT_SECONDS, 0
    while True:
        try:
            return Store(home, writable=True)
        except schema.Outdated:
            pass
        try:
            with control.lock(home):
                schema.migrate(home)
        except control.Occupied:
            if control.wake(home):
                answers += 1
            if answers >= ANSWERS_OF_AN_OLDER_LOOP or time.monotonic() > deadline:
                raise Refusal(
                    f"a loop of an older version of reconcile still runs on {home.path}, so its store cannot be "
                    "upgraded; restart that loop, as with `systemctl restart reconcile`. Apps keep serving meanwhile"
                ) from None
            time.sleep(POLL_SECONDS)
