"""`reconcile events` and `reconcile logs`."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal, unknown_target
from reconciler.loop.context import Context
from reconciler.loop.store import Event
from reconciler.model.record import Record
from reconciler.observed import output

POLL_SECONDS = 0.1
MOST_READ = 1024 * 1024


def events(context: Context, target: str | None, last: int, *, follow: bool) -> Iterator[Event]:
    if target:
        _record(context, target)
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


@dataclass(frozen=True)
class Line:
    source: str
    """`build`, or `launch N`."""
    text: str


def logs(context: Context, target: str, last: int, *, follow: bool) -> Iterator[Line]:
    """The end of the last build, the latest launch and those still running. Following takes in new ones too."""
    record, directory = _record(context, target), context.home.logs(target)
    paths = _log_files(directory)
    launches = [path for path in paths if _source(path) != "build"]
    current = {context.home.log(target, launch) for launch in record.launches()}
    current |= {context.home.build_log(target), max(launches, key=lambda path: int(_source(path)[7:]), default="")}
    readers = {path: _Reader(path) for path in paths}
    for path, reader in readers.items():
        lines = reader.read(whole=not follow)
        for text in lines[max(len(lines) - last, 0) :] if path in current else ():
            yield Line(_source(path), output.clean(text, output.secrets_in(record)))
    while follow:
        time.sleep(POLL_SECONDS)
        readers = {path: readers.get(path) or _Reader(path) for path in _log_files(directory)}
        if fresh := [(path, text) for path, reader in readers.items() for text in reader.read(whole=False)]:
            secrets = output.secrets_in(_record(context, target))
            yield from (Line(_source(path), output.clean(text, secrets)) for path, text in fresh)


class _Reader:
    def __init__(self, path: str) -> None:
        self._path, self._inode, self._offset = path, 0, 0

    def read(self, *, whole: bool) -> list[str]:
        """The new lines. Unless `whole`, an unfinished one waits, so that no secret is cut in two."""
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            found = os.fstat(file.fileno())
            if found.st_ino != self._inode or found.st_size < self._offset:
                self._inode, self._offset = found.st_ino, 0
            start = file.seek(max(self._offset, found.st_size - MOST_READ))
            data = file.read(MOST_READ)
            data = data if whole else data[: data.rfind(b"\n") + 1]
            self._offset = start + len(data)
            return data.decode(errors="replace").splitlines()
        return []


def _log_files(directory: str) -> list[str]:
    """The least recently written first."""
    times: dict[str, int] = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                times |= {entry.path: entry.stat().st_mtime_ns} if entry.name.endswith(".log") else {}
    return sorted(times, key=times.__getitem__)


def _source(path: str) -> str:
    stem = os.path.basename(path).removesuffix(".log")
    return f"launch {stem}" if stem.isdigit() else "build"


def _record(context: Context, target: str) -> Record:
    with contextlib.closing(context.open(writable=False)) as store:
        if target not in (names := store.names()):
            raise Refusal(unknown_target(target, names))
        return store.records(target).whole.get(target) or Record(target)
