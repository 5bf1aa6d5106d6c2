"""Announces incidents, in order, each until it is accepted. A stored cursor carries that across restarts."""

import contextlib
import socket
import threading

import httpx

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.loop.store import WEBHOOK_CURSOR, Event, Store
from reconciler.model import ledger

SECONDS = 10.0
FIRST_RETRY = 1.0
PARTING_SECONDS = 3.0


class Webhook:
    def __init__(self, home: Home, url: str) -> None:
        self.trouble: str | None = None
        self._url, self._store = url, Store(home, writable=True)
        # A webhook that is new hears of what happens from now on.
        self._cursor = int(self._store.setting(WEBHOOK_CURSOR) or self._store.last_event())
        self._woken, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        self._closing.set()
        self._woken.set()
        self._thread.join(PARTING_SECONDS)

    def _run(self) -> None:
        failures = 0
        with contextlib.closing(self._store):
            while True:
                self._woken.clear()
                last = self._closing.is_set()
                try:
                    self._deliver()
                    failures, self.trouble = 0, None
                except Refusal as refusal:
                    failures, self.trouble = failures + 1, f"the webhook is being retried: {refusal}"
                if last:
                    return
                if failures:
                    self._closing.wait(ledger.backoff(FIRST_RETRY, failures))
                else:
                    self._woken.wait()

    def _deliver(self) -> None:
        self._store.remember(**{WEBHOOK_CURSOR: str(self._cursor)})
        for event in self._store.events(after=self._cursor, kind="incident-%"):
            self._post(event)
            self._cursor = event.id
            self._store.remember(**{WEBHOOK_CURSOR: str(self._cursor)})

    def _post(self, event: Event) -> None:
        """Errors leave the address out, as it is often the secret."""
        (incident, _, advice), change = event.message.partition(": "), event.kind.removeprefix("incident-")
        notice = {
            "id": event.id,
            "time": event.time,
            "host": socket.gethostname(),
            "target": event.target,
            "incident": incident,
            "event": change,
            "text": f"{event.target} on {socket.gethostname()}: {incident} {change}{f'; {advice}' if advice else ''}",
        }
        try:
            with httpx.stream("POST", self._url, json=notice, timeout=SECONDS) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Refusal(type(error).__name__) from None
        if status // 100 != 2:
            raise Refusal(f"it answered HTTP {status}")
