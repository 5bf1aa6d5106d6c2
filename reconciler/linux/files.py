"""Reading small files that are looked at on every scan."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
MAX_BYTES = 64 * 1024 * 1024
MAX_REMEMBERED = 8192

Stamp = tuple[int, int, int]


def stamp(path: str) -> Stamp | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def read(path: str) -> bytes:
    """Never blocks on a FIFO, and never reads without end."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES:
            raise OSError(0, f"larger than {MAX_BYTES >> 20} MiB", path)
        return file.read(size)


class Parsed(Generic[T]):
    """Parses a file again only when it has changed. A missing or unreadable file gives None."""

    def __init__(self, parse: Callable[[bytes], T]) -> None:
        self._parse = parse
        self._known: dict[str, tuple[Stamp, T | None]] = {}

    def __call__(self, path: str) -> T | None:
        current = stamp(path)
        if current is None:
            return None
        known = self._known.get(path)
        if known is None or known[0] != current:
            if len(self._known) > MAX_REMEMBERED:
                self._known.clear()
            try:
                known = current, self._parse(read(path))
            except (OSError, ValueError):
                known = current, None
            self._known[path] = known
        return known[1]
