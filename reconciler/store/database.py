"""The SQLite store: one record for each target, their history, and the requests that commands file."""

import contextlib
import errno
import os
import shlex
import sqlite3
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import clock
from reconciler.model import codec
from reconciler.model.actions import Note, Reply
from reconciler.model.facts import Request
from reconciler.model.record import Record

VERSION = 1
KEPT_EVENTS = 1000
WEBHOOK_CURSOR = "announced"
"""The last event that the webhook accepted. Later incidents are not pruned."""
REQUEST_LAPSE = 60.0
KEPT_REQUESTS_MS = 7 * 86_400_000
LOCK_SECONDS = 10.0
SCHEMA = (
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value NOT NULL)",
    "CREATE TABLE records (name TEXT PRIMARY KEY, version INTEGER NOT NULL, at REAL NOT NULL, body BLOB NOT NULL)",
    "CREATE TABLE damaged (name TEXT NOT NULL, version INTEGER, at REAL, body BLOB)",
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, target TEXT NOT NULL,
        kind TEXT NOT NULL, message TEXT NOT NULL)""",
    "CREATE INDEX events_of_target ON events (target, id)",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, body BLOB NOT NULL, boot TEXT NOT NULL,
        filed REAL NOT NULL, ok INTEGER, message TEXT)""",
)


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
        self._path = home.store
        with self._errors():
            self._db = self._connect(writable)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise Refusal(f"{self._path} is from a newer version of reconcile and is left untouched; upgrade")
            if not version and not writable:
                self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            if writable:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA cache_size = -512")
        if not version:
            self._create()
        self._inode = _inode(self._path)

    def close(self) -> None:
        self._db.close()

    def wait_for_locks(self, seconds: float) -> None:
        """Set how long a write waits for another program's lock, before it is refused."""
        self._rows(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def is_replaced(self) -> bool:
        """Whether the file that is open has been deleted, or another put in its place."""
        return _inode(self._path) != self._inode

    def times(self) -> dict[str, float]:
        """When each record was saved."""
        return {name: float(at) for name, at in self._rows("SELECT name, at FROM records")}

    def records(self, name: str | None = None) -> Records:
        found = Records({}, {})
        rows = self._rows("SELECT name, version, body FROM records WHERE ?1 IS NULL OR name = ?1", name)
        for name, version, body in rows:
            try:
                if version != VERSION:
                    raise ValueError("it is from a newer version of reconcile")
                found.whole[str(name)] = codec.loads(Record, body)
            except ValueError as error:
                found.damaged[str(name)] = str(error)
        return found

    def names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM records")]

    def save(
        self, record: Record, at: float, notes: Sequence[Note], replies: Sequence[Reply], *, durable: bool = True
    ) -> None:
        """All or nothing, so that a request is used once and an incident is announced once."""
        with self._transaction(durable=durable):
            self._db.execute(
                "REPLACE INTO records VALUES (?, ?, ?, ?)", (record.name, VERSION, at, codec.dumps(record))
            )
            self._answer(replies)
            for note in notes:
                row = time.time(), record.name, note.kind, note.message
                self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", row)
            if any(note.kind in ("admitted", "failed", "degraded", "incident-closed") for note in notes):
                self._db.execute(
                    """DELETE FROM events WHERE target = ?1 AND id <=
                    (SELECT id FROM events WHERE target = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)
                    AND NOT (kind LIKE 'incident-%'
                        AND id > ifnull((SELECT value + 0 FROM settings WHERE key = ?3), id))""",
                    (record.name, KEPT_EVENTS, WEBHOOK_CURSOR),
                )

    def set_aside(self, name: str) -> None:
        with self._transaction():
            self._db.execute("INSERT INTO damaged SELECT * FROM records WHERE name = ?", (name,))

    def forget(self, name: str) -> None:
        """Delete all that is stored of a target."""
        with self._transaction():
            self._db.execute("PRAGMA secure_delete = ON")
            for table, column in (("records", "name"), ("damaged", "name"), ("events", "target")):
                self._db.execute(f"DELETE FROM {table} WHERE {column} = ?", (name,))

    def copy_to(self, path: str) -> None:
        """Write a consistent copy, whoever is writing meanwhile."""
        with self._errors(), contextlib.closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def events(self, *, target: str | None = None, after: int = 0, kind: str = "%", last: int = -1) -> list[Event]:
        query = """SELECT * FROM events WHERE id > ?1 AND (?2 IS NULL OR target = ?2) AND kind LIKE ?4
            ORDER BY id DESC LIMIT ?3"""
        return [Event(*row) for row in reversed(self._rows(query, after, target, last, kind))]

    def last_event(self) -> int:
        return self._rows("SELECT max(id) FROM events")[0][0] or 0

    def file(self, target: str, request: Request) -> int:
        """File a request, and return its id. Ids follow the clock, so that no new or old store repeats one."""
        with self._transaction():
            last = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'requests'").fetchone()
            number: int = max(clock.wall_ms(), last[0] + 1 if last else 0)
            self._db.execute("DELETE FROM requests WHERE id < ? AND ok IS NOT NULL", (number - KEPT_REQUESTS_MS,))
            row = number, target, codec.dumps(request), clock.boot_id(), clock.uptime()
            self._db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, NULL, NULL)", row)
            return number

    def requests(self, after: int) -> list[tuple[int, str, Request]]:
        """Those that are unanswered and have not lapsed. Nobody still waits for an older one to begin."""
        query = "SELECT id, target, body FROM requests WHERE id > ? AND ok IS NULL AND boot = ? AND filed > ?"
        rows = self._rows(query, after, clock.boot_id(), clock.uptime() - REQUEST_LAPSE)
        return [(number, target, codec.loads(Request, body)) for number, target, body in rows]

    def renew(self, numbers: Iterable[int]) -> None:
        """Keep requests from lapsing, as their command still waits."""
        with self._transaction(durable=False):
            self._db.executemany("UPDATE requests SET filed = ? WHERE id = ?", [(clock.uptime(), n) for n in numbers])

    def drop_requests(self) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM requests")

    def answer(self, *replies: Reply) -> None:
        with self._transaction():
            self._answer(replies)

    def replies(self, first: int) -> list[Reply]:
        rows = self._rows("SELECT id, ok, message FROM requests WHERE id >= ? AND ok IS NOT NULL", first)
        return [Reply(number, bool(ok), message) for number, ok, message in rows]

    def setting(self, key: str) -> str | None:
        return next((str(value) for (value,) in self._rows("SELECT value FROM settings WHERE key = ?", key)), None)

    def remember(self, **settings: str) -> None:
        if changed := [(key, value) for key, value in settings.items() if self.setting(key) != value]:
            with self._transaction():
                self._db.executemany("REPLACE INTO settings VALUES (?, ?)", changed)

    def clock(self, not_before: float = 0, offset: float | None = None) -> clock.Clock:
        """After a reboot, or with an old store, the clock goes on from the last record: none lies in the future.

        `offset` is this boot's, if it is known from elsewhere.
        """
        latest = max(self._rows("SELECT max(at) FROM records")[0][0] or 0, not_before)
        continued = latest - clock.uptime()
        if self.setting("boot") == clock.boot_id():
            offset = float(self.setting("offset") or 0)
        return clock.Clock(continued if offset is None else max(offset, continued))

    def _answer(self, replies: Iterable[Reply]) -> None:
        rows = [(reply.ok, reply.message, reply.request) for reply in replies]
        self._db.executemany("UPDATE requests SET ok = ?, message = ? WHERE id = ? AND ok IS NULL", rows)

    def _connect(self, writable: bool) -> sqlite3.Connection:
        uri = f"file:{urllib.parse.quote(os.fsencode(self._path))}"
        try:
            os.stat(self._path)
        except FileNotFoundError:
            if not writable:
                uri = "file::memory:"
            else:
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        else:
            if not os.access(self._path, os.R_OK | os.W_OK if writable else os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), self._path)
            if writable:
                self._make_private()
            # Even a read-only connection would create the write-ahead files, or write to their index.
            logged = os.path.exists(f"{self._path}-shm")
            uri += "" if writable else "?mode=ro&readonly_shm=1" if logged else "?immutable=1"
        return sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)

    def _make_private(self) -> None:
        """It holds every variable, and a restored one may have any mode."""
        for path in (self._path, f"{self._path}-wal", f"{self._path}-shm"):
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path).st_mode & 0o077:
                    os.chmod(path, 0o600)

    def _create(self) -> None:
        with self._transaction():
            if not self._db.execute("PRAGMA user_version").fetchone()[0]:
                for statement in (*SCHEMA, f"PRAGMA user_version = {VERSION}"):
                    self._db.execute(statement)

    def _rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._errors():
            return self._db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self, *, durable: bool = True) -> Iterator[None]:
        with self._errors(), self._db:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT"))
            raise Refusal(f"{self._path}: {error}{_way_out(self._path) if damaged else ''}") from None


def _way_out(path: str) -> str:
    quoted = shlex.quote(path)
    return (
        f". Everything keeps serving. Move the store aside, with `mv {quoted} {quoted}.damaged`, and run `reconcile`: "
        "it makes a new one from the copy that it keeps of each record, and only the events are lost"
    )


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None
