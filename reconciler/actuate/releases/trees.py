"""Copies a tree into a read-only one, computing Idunn's artifact digest on the way."""

import asyncio
import contextlib
import hashlib
import os
import stat
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from reconciler.actuate import disk
from reconciler.errors import Abandoned, Refusal

CHUNK = 1024 * 1024
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
MOST_DEPTH = 200
MOST_SYNCED_SINGLY = 16


T = TypeVar("T")
Feed = Callable[[bytes], None]


@dataclass(frozen=True)
class Copier:
    """The callbacks get a path relative to the top of the tree."""

    stop: threading.Event
    executable: Callable[[str, int], bool]
    skips: Callable[[str, os.DirEntry[str]], bool] = lambda path, entry: False
    link: Callable[[str, str], str] = lambda path, text: text
    rewrite: Callable[[str, bytes], bytes] = lambda path, data: data
    """Sees each small file whole. The digest is of the original."""
    written: list[str] = field(default_factory=list)

    def tree(self, source: str, destination: str, earlier: str | None = None) -> str:
        """A small file that is the same in the `earlier` copy is linked to that, which is far quicker than writing."""
        digest = hashlib.sha256()
        self._directory(source, destination, earlier, "", digest.update)
        return digest.hexdigest()

    def file(self, source: str, destination: str) -> str:
        digest = hashlib.sha256()
        self._file(source, destination, None, "", digest.update)
        return digest.hexdigest()

    def _directory(self, source: str, destination: str, earlier: str | None, within: str, feed: Feed) -> None:
        if within.count("/") > MOST_DEPTH:
            raise Refusal(f"{source} is nested more than {MOST_DEPTH} directories deep")
        os.mkdir(destination, 0o700)
        earlier = None if earlier and os.path.islink(earlier) else earlier
        with os.scandir(source) as listing:
            entries = sorted(listing, key=lambda entry: os.fsencode(entry.name))
        for entry in entries:
            relative, copy = within + entry.name, f"{destination}/{entry.name}"
            twin = earlier and f"{earlier}/{entry.name}"
            if self.skips(relative, entry):
                continue
            if entry.is_symlink():
                text = self.link(relative, os.readlink(entry.path))
                feed(os.fsencode(f"link\0{relative}\0{text}"))
                os.symlink(text, copy)
            elif entry.is_dir():
                feed(os.fsencode(f"dir\0{relative}\0"))
                self._directory(entry.path, copy, twin, f"{relative}/", feed)
            else:
                self._file(entry.path, copy, twin, relative, feed)
        os.chmod(destination, 0o555)
        self.written.append(destination)

    def _file(self, source: str, destination: str, twin: str | None, relative: str, feed: Feed) -> None:
        reader = os.open(source, READING)
        try:
            found = os.fstat(reader)
            if not stat.S_ISREG(found.st_mode):
                raise Refusal(f"{relative or source} is not a file, a directory or a symlink")
            if relative:
                feed(os.fsencode(f"file\0{relative}\0") + found.st_size.to_bytes(8, "little"))
            mode, size = 0o555 if self.executable(relative, found.st_mode) else 0o444, min(found.st_size + 1, CHUNK)
            feed(first := os.read(reader, size))
            whole = len(first) == found.st_size
            first = self.rewrite(relative, first) if whole else first
            if not (whole and twin and _linked(twin, destination, first, mode, found.st_mtime_ns)):
                with open(destination, "xb") as copy:
                    copy.write(first)
                    while not (whole or self.stop.is_set()) and (chunk := os.read(reader, size)):
                        feed(chunk)
                        copy.write(chunk)
                    copy.flush()
                    os.fchmod(copy.fileno(), mode)
                    # Python trusts its compiled files only while the source keeps its time.
                    os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        finally:
            os.close(reader)
        if self.stop.is_set():
            raise Abandoned
        self.written.append(destination)


def _linked(twin: str, destination: str, data: bytes, mode: int, modified_ns: int) -> bool:
    """The bytes are compared, as npm gives every file the same time."""
    with contextlib.suppress(OSError):
        reader = os.open(twin, READING)
        try:
            found = os.fstat(reader)
            alike = (found.st_mode, found.st_mtime_ns) == (stat.S_IFREG | mode, modified_ns)
            if alike and os.read(reader, len(data) + 1) == data:
                os.link(twin, destination)
                return True
        finally:
            os.close(reader)
    return False


def sync(written: list[str]) -> None:
    """A release that the record calls sealed must be whole after a power cut."""
    if len(written) > MOST_SYNCED_SINGLY:
        subprocess.run(["sync", "-f", written[0]], check=True, capture_output=True)
    else:
        for path in written:
            disk.sync(path)


def contents(top: str) -> list[str]:
    """Its directories and files, without its links."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(top) for name in ("", *names))
    return [path for path in paths if not os.path.islink(path)]


def inside(top: str, relative: str) -> str:
    """The real path, which no symlink on the way may have led out of `top`."""
    if _escapes(top, relative):
        raise Refusal(f"{relative} is a symlink, or lies behind one, that leads out of its tree; remove the link")
    return os.path.realpath(f"{top}/{relative}")


def require_contained(top: str) -> None:
    """Every link must stay inside wherever the tree is put, so none may be absolute or climb above it."""
    for parent, directories, names in os.walk(top):
        for path in (f"{parent}/{name}" for name in (*directories, *names)):
            if os.path.islink(path):
                relative, parts = os.path.relpath(path, top), os.readlink(path).split("/")
                for length in range(1, len(parts) + 1):
                    way = os.path.join(os.path.dirname(relative), "/".join(parts[:length]))
                    if not parts[0] or _escapes(top, way):
                        raise Refusal(f"the symlink {relative} leads out of its tree; remove it, or copy the file in")


def _escapes(top: str, relative: str) -> bool:
    return not f"{os.path.realpath(f'{top}/{relative}')}/".startswith(f"{os.path.realpath(top)}/")


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """If cancelled, tells the thread to stop and waits until it has."""
    stop = threading.Event()
    future = asyncio.get_running_loop().run_in_executor(None, work, stop)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(future, return_exceptions=True)
        raise
