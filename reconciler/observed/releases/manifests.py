"""A release's manifest: what each path held when it was sealed.

It answers two questions. Has the source changed since? And has the release? Both are settled by
digests. The only short cut is for a source file whose inode and change time are as they were, which
no program can set back.
"""

import json
import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.observed.releases import trees
from reconciler.observed.releases.trees import Entry
from reconciler.wording import short

END = "end of manifest 1\n"
SECOND_NS = 1_000_000_000
MAX_NAMED = 3


class Item(NamedTuple):
    kind: str
    content: str = ""
    """A link's text, or the digest of a file in the source."""
    size: int = 0
    executable: bool = False
    stamp: str = ""
    """The source file's `stamp`, if that can be trusted."""
    rewritten: str = ""
    """The digest of the copy, if it differs from the source."""


Manifest = dict[str, Item]


def path_of(home: Home, name: str, release: str) -> str:
    return f"{home.target(name)}/manifests/{short(release)}"


def encode(manifest: Manifest) -> bytes:
    """A line of JSON for each path, since one large document would hold up every other thread."""
    lines = [json.dumps([relative, *item]) + "\n" for relative, item in manifest.items()]
    return "".join([*lines, END]).encode()


def load(home: Home, name: str, release: str) -> Manifest | None:
    """None if there is none, or it is damaged."""
    manifest: Manifest = {}
    try:
        with open(path_of(home, name, release), encoding="ascii") as lines:
            for line in lines:
                if line == END:
                    return manifest
                relative, *fields = json.loads(line)
                manifest[relative] = Item(*fields)
    except (OSError, ValueError, TypeError):
        return None
    return None


def stamp(found: os.stat_result) -> str:
    return f"{found.st_dev} {found.st_ino} {found.st_mtime_ns} {found.st_ctime_ns}"


def trusted_stamp(found: os.stat_result) -> str:
    """The stamp of a file that is about to be read. Empty if a write in the same clock tick could share it."""
    whole_seconds = found.st_ctime_ns % SECOND_NS == 0
    tick = 3 * SECOND_NS if whole_seconds else SECOND_NS // 10
    return stamp(found) if time.time_ns() - found.st_ctime_ns > tick else ""


def describe(entries: Iterable[Entry]) -> Manifest:
    """The manifest of a tree as it is now."""
    manifest: Manifest = {}
    for entry in entries:
        if entry.kind == "file":
            found = os.lstat(entry.path)
            executable = trees.is_executable(found.st_mode)
            manifest[entry.relative] = Item("file", trees.file_digest(entry.path), found.st_size, executable)
        else:
            manifest[entry.relative] = Item(entry.kind, entry.link)
    return manifest


def changes(manifest: Manifest, source: Iterable[Entry]) -> list[str]:
    """The paths in which a source differs from what the manifest was made of."""
    changed, removed = set(), set(manifest)
    for entry in source:
        removed.discard(entry.relative)
        if entry.relative not in manifest or not _still_holds(entry, manifest[entry.relative]):
            changed.add(entry.relative)
    return _innermost(changed | removed)


def alterations(manifest: Manifest, release: str) -> list[str]:
    """The paths that the release no longer holds as they were sealed. What was added does not count."""
    return _innermost({relative for relative, item in manifest.items() if not _intact(f"{release}/{relative}", item)})


def named(paths: list[str]) -> str:
    """The first few paths, for a message."""
    first = ", ".join(paths[:MAX_NAMED])
    return first if len(paths) <= MAX_NAMED else f"{first} and {len(paths) - MAX_NAMED} more"


def _still_holds(entry: Entry, item: Item) -> bool:
    if entry.kind != item.kind:
        return False
    if entry.kind != "file":
        return entry.link == item.content
    try:
        found = os.lstat(entry.path)
        if (found.st_size, trees.is_executable(found.st_mode)) != (item.size, item.executable):
            return False
        return stamp(found) == item.stamp or trees.file_digest(entry.path) == item.content
    except (OSError, Refusal):
        return False


def _intact(path: str, item: Item) -> bool:
    try:
        if item.kind == "link":
            return os.readlink(path) == item.content
        mode = os.lstat(path).st_mode
        if item.kind == "dir":
            return stat.S_ISDIR(mode)
        sealed = item.rewritten or item.content
        return trees.is_executable(mode) == item.executable and trees.file_digest(path) == sealed
    except (OSError, Refusal):
        return False


def _innermost(paths: set[str]) -> list[str]:
    """Sorted, and without a directory whose contents are listed anyway."""
    return sorted(paths - {os.path.dirname(path) for path in paths})
