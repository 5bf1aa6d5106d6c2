"""Finds SQLite databases that are in the middle of a write, when their files may be still and yet half written."""

import fcntl
import os
import struct

from reconciler.observed.releases import trees
from reconciler.observed.releases.manifests import Manifest

HEADER = b"SQLite format 3\0"
LIVE_JOURNAL = bytes.fromhex("d9d505f920a163d7")
"""How a journal begins from just before its database is changed until the transaction ends."""
SMALLEST_PAGE = 512
SHARED_LOCK = 0x40000002, 510
"""The start and length of the bytes that readers lock, and that a writer takes before it changes the file."""
FLOCK = struct.Struct("hhqqi4x")


def being_written(top: str, manifest: Manifest) -> list[str]:
    """Those of the manifest's files in `top` that a transaction has begun to change, and has not finished."""
    return [
        relative
        for relative, item in manifest.items()
        if item.size and item.size % SMALLEST_PAGE == 0 and _is_being_written(f"{top}/{relative}")
    ]


def _is_being_written(path: str) -> bool:
    with trees.Reader(path) as database:
        if os.read(database.fileno(), len(HEADER)) != HEADER:
            return False
        if _is_locked(database.fileno()):
            return True
    # Its writer may have died. A read-only copy could not roll the journal back.
    try:
        with trees.Reader(f"{path}-journal") as journal:
            return os.read(journal.fileno(), len(LIVE_JOURNAL)) == LIVE_JOURNAL
    except FileNotFoundError:
        return False


def _is_locked(descriptor: int) -> bool:
    """Asks whether a reader would have to wait. It takes no lock."""
    question = FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, *SHARED_LOCK, 0)
    try:
        answer = FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    except OSError:
        return False  # This file system has no locks.
    return bool(answer[0] != fcntl.F_UNLCK)
