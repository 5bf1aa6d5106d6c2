"""The SQLite store: one record for each target, their history, and the requests that commands file."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reconciler import migrations
from reconciler.home import Home
from reconciler.linux import clock, disk
from reconciler.model import codec
from reconciler.model.events import Note, Reply
from reconciler.model.facts import Request
from reconciler.model.record import Record
from reconciler.store import schema

KEPT_EVENTS = 1000
WEBHOOK_CURSOR = "announced"
"""The last event that the webhook accepted. Later incidents are not pruned."""
REQUEST_LAPSE = 60.0
KEPT_REQUESTS_MS = 7 * 86_400_000


@dataclass(frozen=True)
class Event:
    id: int
    time: float
    target: str
    kind: str
    message: str


@dataclass(frozen=True)
class Records:
    whole: dict[str, Record]
    damaged: dict[str, str]
    """Why each cannot be read. Such a record is kept, and is never taken for an empty one."""


class Store:
    """One connection, for one thread at a time."""

    def __init__(self, home: Home, *, writable: bool) -> None:
        """Open the store. A writer raises `schema.Outdated` for an older one, which `Context.open` migrates."""
        self._db = schema.open_to_write(home) if writable else schema.open_to_read(home)

    def close(self) -> None:
        self._db.close()

    def wait_for_locks(self, seconds: float) -> None:
        """Set how long a write waits for another program's lock, before it is refused."""
        self._db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def is_replaced(self) -> bool:
        """Whether the file that is open has been deleted, or another put in its place."""
        return self._db.is_replaced()

    def times(self) -> dict[str, float]:
        """When each record was saved."""
        return {name: float(at) for name, at in self._db.execute("SELECT name, at FROM records")}

    def records(self, name: str | None = None) -> Records:
        found = Records({}, {})
        rows = self._db.execute("SELECT name, version, body FROM records WHERE ?1 IS NULL OR name = ?1", name)
        for name, version, body in rows:
            try:
                found.whole[str(name)] = schema.decode_record(version, body)
            except ValueError as error:
                found.damaged[str(name)] = str(error)
        return found

    def names(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM records")]

    def save(
        self, record: Record, at: float, notes: Sequence[Note], replies: Sequence[Reply], *, durable: bool = True
    ) -> None:
        """All or nothing, so that a request is used once and an incident is announced once."""
        with self._db.transaction(durable=durable):
            self._db.execute(
                "REPLACE INTO records VALUES (?, ?, ?, ?)", record.name, migrations.VERSION, at, codec.dumps(record)
            )
            self._answer(replies)
            for note in notes:
                row = time.time(), record.name, note.kind, note.message
                self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", *row)
            if any(note.kind in ("admitted", "failed", "degraded", "incident-closed") for note in notes):
                self._db.execute(
                    """DELETE FROM events WHERE target = ?1 AND id <=
                    (SELECT id FROM events WHERE target = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)
                    AND NOT (kind LIKE 'incident-%'
                        AND id > ifnull((SELECT value + 0 FROM settings WHERE key = ?3), id))""",
                    record.name,
                    KEPT_EVENTS,
                    WEBHOOK_CURSOR,
                )

    def set_aside(self, name: str) -> None:
        with self._db.transaction():
            self._db.execute("INSERT INTO damaged SELECT * FROM records WHERE name = ?", name)

    def forget(self, name: str) -> None:
        """Delete all that is stored of a target."""
        with self._db.transaction():
            self._db.execute("PRAGMA secure_delete = ON")
            for table, column in (("records", "name"), ("damaged", "name"), ("events", "target")):
                self._db.execute(f"DELETE FROM {table} WHERE {column} = ?", name)

    def copy_to(self, path: str) -> None:
        """Write a consistent copy, whoever is writing meanwhile."""
        disk.create(path, self._db.as_bytes(), 0o600)

    def events(self, *, target: str | None = None, after: int = 0, kind: str = "%", last: int = -1) -> list[Event]:
        query = """SELECT * FROM events WHERE id > ?1 AND (?2 IS NULL OR target = ?2) AND kind LIKE ?4
            ORDER BY id DESC LIMIT ?3"""
        return [Event(*row) for row in reversed(self._db.execute(query, after, target, last, kind))]

    def last_event(self) -> int:
        return self._db.execute("SELECT max(id) FROM events")[0][0] or 0

    def file(self, target: str, request: Request) -> int:
        """File a request, and return its id. Ids follow the clock, so that no new or old store repeats one."""
        with self._db.transaction():
            [(last,)] = self._db.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'requests'")
            number: int = max(clock.wall_ms(), last + 1)
            self._db.execute("DELETE FROM requests WHERE id < ? AND ok IS NOT NULL", number - KEPT_REQUESTS_MS)
            row = number, target, codec.dumps(request), clock.boot_id(), clock.uptime()
            self._db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, NULL, NULL)", *row)
            return number

    def requests(self, after: int) -> list[tuple[int, str, Request]]:
        """Those that are unanswered and have not lapsed. Nobody still waits for an older one to begin."""
        query = "SELECT id, target, body FROM requests WHERE id > ? AND ok IS NULL AND boot = ? AND filed > ?"
        rows = self._db.execute(query, after, clock.boot_id(), clock.uptime() - REQUEST_LAPSE)
        return [(number, target, codec.loads(Request, body)) for number, target, body in rows]

    def renew(self, numbers: Iterable[int]) -> None:
        """Keep requests from lapsing, as their command still waits."""
        with self._db.transaction(durable=False):
            self._db.execute_many("UPDATE requests SET filed = ? WHERE id = ?", [(clock.uptime(), n) for n in numbers])

    def drop_requests(self) -> None:
        with self._db.transaction():
            self._db.execute("DELETE FROM requests")

    def answer(self, *replies: Reply) -> None:
        with self._db.transaction():
            self._answer(replies)

    def replies(self, first: int) -> list[Reply]:
        rows = self._db.execute("SELECT id, ok, message FROM requests WHERE id >= ? AND ok IS NOT NULL", first)
        return [Reply(number, bool(ok), message) for number, ok, message in rows]

    def setting(self, key: str) -> str | None:
        return next(
            (str(value) for (value,) in self._db.execute("SELECT value FROM settings WHERE key = ?", key)), None
        )

    def remember(self, **settings: str) -> None:
        if changed := [(key, value) for key, value in settings.items() if self.setting(key) != value]:
            with self._db.transaction():
                self._db.execute_many("REPLACE INTO settings VALUES (?, ?)", changed)

    def clock(self, not_before: float = 0, offset: float | None = None) -> clock.Clock:
        """After a reboot, or with an old store, the clock goes on from the last record: none lies in the future.

        `offset` is this boot's, if it is known from elsewhere.
        """
        latest = max(self._db.execute("SELECT max(at) FROM records")[0][0] or 0, not_before)
        continued = latest - clock.uptime()
        if self.setting("boot") == clock.boot_id():
            offset = float(self.setting("offset") or 0)
        return clock.Clock(continued if offset is None else max(offset, continued))

    def _answer(self, replies: Iterable[Reply]) -> None:
        rows = [(reply.ok, reply.message, reply.request) for reply in replies]
        self._db.execute_many("UPDATE requests SET ok = ?, message = ? WHERE id = ? AND ok IS NULL", rows)
