"""Walks a tree in the order of Idunn's artifact digest, and computes that digest.

The copier and everything that compares a directory with a release use this one walk, so they cannot
disagree on what is left out or on where a link leads.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux.paths import is_within
from reconciler.model.target import Target

CHUNK = 1024 * 1024
MAX_DEPTH = 200
CACHE = "__pycache__"


class Entry(NamedTuple):
    relative: str
    path: str
    kind: Literal["dir", "file", "link"]
    link: str = ""
    """What a link says in the copy."""


@dataclass(frozen=True)
class Rules:
    """How a tree is read. The callbacks get a path relative to its top. By default it is read as it is."""

    skips: Callable[[str, os.DirEntry[str]], bool] = lambda relative, entry: False
    link: Callable[[str, str], str] = lambda relative, text: text
    incidental: Callable[[str], bool] = lambda relative: False
    """What is copied, but is no part of the content."""


AS_IT_IS = Rules()


class Changing(Refusal):
    """The tree changed while it was being read."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} was being changed while the directory was copied. If an upload or an edit was under way, "
            "deploy again. If a program writes there, as to a database or a log, move that out of the directory; "
            "an app's own data belongs in the $STATE_DIRECTORY that `stateful = true` gives it"
        )


def is_cache(relative: str) -> bool:
    """Whether it is Python's compiled code, which appears and changes whenever the app is run."""
    return CACHE in relative and CACHE in relative.split("/")


def foreign_places(home: Home, target: Target) -> list[str]:
    """The real paths of the directories that are not the app's code, even when they lie among it."""
    workload = target.workload
    places = home.path, os.path.dirname(target.file), workload.release_root, workload.runtime_root, workload.state_root
    return [os.path.realpath(place) for place in places if place]


def source_rules(home: Home, target: Target, top: str) -> Rules:
    """The rules for a directory of the operator's, whose copy has to stand on its own."""
    real = os.path.realpath(top)
    foreign = {os.path.relpath(place, real) for place in foreign_places(home, target)}
    holds_bindings = os.path.realpath(os.path.dirname(target.file)) == real

    def skips(relative: str, entry: os.DirEntry[str]) -> bool:
        is_binding = holds_bindings and "/" not in relative and relative.endswith(".toml")
        ordinary = entry.is_symlink() or entry.is_dir() or entry.is_file()
        return entry.name == ".git" or relative in foreign or is_binding or not ordinary

    def link(relative: str, text: str) -> str:
        """From the copy, a link must lead where it did: to the copy's own file, or to the same one outside."""
        beside = os.path.join(real, os.path.dirname(relative))
        destination = os.path.normpath(os.path.join(beside, text))
        if not is_within(destination, real):
            inner = way_into(real, destination)
            return destination if inner is None else os.path.relpath(f"{real}/{inner}", beside)
        way = os.path.normpath(os.path.join(os.path.dirname(relative), text))
        return os.path.relpath(destination, beside) if way.startswith(("/", "../")) else text

    return Rules(skips, link, is_cache)


def way_into(real_top: str, path: str) -> str | None:
    """An absolute path as seen from a directory that it passes through, under any name. None if it does not."""
    parts = os.path.normpath(path).split("/")
    for length in range(2, len(parts) + 1):
        reached = os.path.realpath("/".join(parts[:length]))
        if is_within(reached, real_top):
            return os.path.relpath(os.path.join(reached, *parts[length:]), real_top)
    return None


def walk(top: str, rules: Rules = AS_IT_IS, within: str = "") -> Iterator[Entry]:
    """Every entry below `top`, each directory just before what it holds. No link is followed."""
    if within.count("/") > MAX_DEPTH:
        raise Refusal(f"{top} is nested more than {MAX_DEPTH} directories deep")
    with os.scandir(top) as listing:
        entries = sorted(listing, key=lambda entry: os.fsencode(entry.name))
    for entry in entries:
        relative = within + entry.name
        if rules.skips(relative, entry):
            continue
        if entry.is_symlink():
            yield Entry(relative, entry.path, "link", rules.link(relative, os.readlink(entry.path)))
        elif entry.is_dir():
            yield Entry(relative, entry.path, "dir")
            yield from walk(entry.path, rules, f"{relative}/")
        else:
            yield Entry(relative, entry.path, "file")


def content(top: str, rules: Rules) -> Iterator[Entry]:
    """The walk, without what is incidental."""

    def skips(relative: str, entry: os.DirEntry[str]) -> bool:
        return rules.incidental(relative) or rules.skips(relative, entry)

    return walk(top, Rules(skips, rules.link))


class Reader:
    """An open regular file. Opening it follows no link, and never blocks on a FIFO."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        self.stat = os.fstat(self._descriptor)
        if not stat.S_ISREG(self.stat.st_mode):
            os.close(self._descriptor)
            raise Refusal(f"{path} is not a file, a directory or a symlink")

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def chunks(self) -> Iterator[bytes]:
        """As many bytes as it had when it was opened, so that a file that grows is not read for ever."""
        left = self.stat.st_size
        while left:
            chunk = os.read(self._descriptor, min(left, CHUNK))
            if not chunk:
                raise Changing(self._path)
            left -= len(chunk)
            yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())


def heading(entry: Entry, size: int = 0) -> bytes:
    """What the digest is fed for an entry. A file's bytes follow it."""
    named = os.fsencode(f"{entry.kind}\0{entry.relative}\0{entry.link}")
    return named + size.to_bytes(8, "little") if entry.kind == "file" else named


def digest(entries: Iterable[Entry], substitutes: dict[str, bytes] | None = None) -> str:
    """The digest of a tree. `substitutes` stand in for the bytes of the files that they name."""
    total = hashlib.sha256()
    for entry in entries:
        if entry.kind != "file":
            total.update(heading(entry))
        elif substitutes and entry.relative in substitutes:
            data = substitutes[entry.relative]
            total.update(heading(entry, len(data)) + data)
        else:
            with Reader(entry.path) as reader:
                total.update(heading(entry, reader.stat.st_size))
                for chunk in reader.chunks():
                    total.update(chunk)
    return total.hexdigest()


def file_digest(path: str) -> str:
    total = hashlib.sha256()
    with Reader(path) as reader:
        for chunk in reader.chunks():
            total.update(chunk)
    return total.hexdigest()


def is_executable(mode: int) -> bool:
    return bool(mode & stat.S_IXUSR)
