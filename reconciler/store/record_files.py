"""A second copy of each target's record, in a file of its own.

The store is one file, and can be lost, locked, or replaced by an older one. A record's file is written
whenever its target comes to rest or could be writing state, and whenever the store refuses. Whichever
of the two is newer is the record.
"""

import contextlib
import os
from dataclasses import dataclass

from reconciler import migrations
from reconciler.home import Home
from reconciler.linux import clock, disk, files
from reconciler.migrations.step import Kind
from reconciler.model import codec
from reconciler.model.events import Note, Reply
from reconciler.model.record import Record


@dataclass(frozen=True)
class Saved:
    """A record as it was saved at one time."""

    record: Record
    at: float
    """On the home's clock."""
    notes: tuple[Note, ...] = ()
    replies: tuple[Reply, ...] = ()
    """With `notes`, what the store has not taken yet."""


def write(home: Home, saved: Saved, *, durable: bool) -> None:
    """Write a record's file. Its time has the first line, so that the newer copy can be told without parsing both."""
    disk.directory(home.record_files, 0o700)
    content = f"{saved.at!r}\n".encode() + migrations.mark(codec.dumps(saved))
    disk.write(_path(home, saved.record.name), content, 0o600, durable=durable)


def read(home: Home, name: str) -> Saved | None:
    """Read a record's file of any version. Returns None if it is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        _, _, document = files.read(_path(home, name)).partition(b"\n")
        return codec.loads(Saved, migrations.upgrade_marked(Kind.RECORD_FILE, document))
    return None


def times(home: Home) -> dict[str, float]:
    """When each target's file was written, on the home's clock."""
    written = {}
    for entry in files.entries(home.record_files):
        name, extension = os.path.splitext(entry)
        if extension == ".json":
            with contextlib.suppress(FileNotFoundError, ValueError), open(_path(home, name), "rb") as file:
                written[name] = float(file.readline(64))
    return written


def write_clock(home: Home, offset: float) -> None:
    """Note how the home's clock stands to this boot's, so that it does not go back when the store is lost."""
    if clock_offset(home) != offset:
        disk.directory(home.record_files, 0o700)
        disk.write(f"{home.record_files}/clock", f"{clock.boot_id()} {offset!r}".encode(), 0o600)


def clock_offset(home: Home) -> float | None:
    """Return what `write_clock` noted, if that was in this boot."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        boot, offset = files.read(f"{home.record_files}/clock").decode().split()
        return float(offset) if boot == clock.boot_id() else None
    return None


def remove(home: Home, name: str) -> None:
    disk.remove(_path(home, name))


def _path(home: Home, name: str) -> str:
    return f"{home.record_files}/{name}.json"
