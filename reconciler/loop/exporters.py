"""The optional things that follow the records: Odin's projection, the listener and the webhook."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from reconciler.actuate.projection import Projector
from reconciler.desired.settings import Settings
from reconciler.home import Home
from reconciler.model.actions import Note
from reconciler.model.facts import Proof
from reconciler.model.record import Record


class Exporters:
    """Each is imported only if it is set up, as their libraries would add a third to the loop's memory."""

    def __init__(self, home: Home, settings: Settings, damaged: Collection[str], *, lasting: bool) -> None:
        self._projector = Projector(settings.odin.projection, damaged) if settings.odin.projection else None
        self._server = self._webhook = None
        if settings.listen and lasting:
            from reconciler.monitor.server import MonitorServer

            self._server = MonitorServer(home, settings.listen)
        if settings.webhook:
            from reconciler.monitor.webhook import Webhook

            self._webhook = Webhook(home, settings.webhook)

    @property
    def troubles(self) -> list[str]:
        return [each.trouble for each in (self._projector, self._server, self._webhook) if each and each.trouble]

    def adopt(self, record: Record) -> None:
        if self._projector:
            self._projector.follow(record)

    def follow(
        self, before: Record, after: Record, proofs: Mapping[str, Proof], notes: Sequence[Note], now: float
    ) -> None:
        if after is not before:
            self.adopt(after)
        if self._server:
            self._server.follow(before, after, proofs, now)
        if self._webhook and any(note.kind.startswith("incident-") for note in notes):
            self._webhook.wake()

    def scan(self) -> None:
        if self._projector:
            self._projector.repair()
        if self._server:
            self._server.open()
        if self._webhook:
            self._webhook.wake()  # For an incident that a full disk kept from being stored at the time.

    async def close(self) -> None:
        if self._projector:
            await self._projector.close()
        if self._server:
            self._server.close()
        if self._webhook:
            await asyncio.to_thread(self._webhook.close)
