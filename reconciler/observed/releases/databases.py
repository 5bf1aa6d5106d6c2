"""Finds SQLite databases that are in the middle of a write, when their files may be still and yet half written."""

import fcntl
import os
import struct

from reconciler.observed.releases.manifests import Manifest
from reconciler.observed.releases.regular_files import RegularFile

DATABASE_HEADER = b"SQLite format 3\0"
LIVE_JOURNAL_HEADER = bytes.fromhex("d9d505f920a163d7")
"""How a journal begins from just before its database is changed until the transaction ends."""
MIN_PAGE_BYTES = 512
SHARED_LOCK_START, SHARED_LOCK_BYTES = 0x40000002, 510
"""The bytes that readers lock, and that a writer takes before it changes the file."""
STRUCT_FLOCK = struct.Struct("hhqqi4x")


def being_written(top: str, manifest: Manifest) -> list[str]:
    """Return those of the manifest's files in `top` that a transaction has begun to change, and has not finished."""
    unfinished = []
    for relative, sealed in manifest.items():
        is_whole_pages = sealed.size > 0 and sealed.size % MIN_PAGE_BYTES == 0
        if is_whole_pages and _is_being_written(f"{top}/{relative}"):
            unfinished.append(relative)
    return unfinished


def _is_being_written(path: str) -> bool:
    with RegularFile(path) as database:
        if database.read_start(len(DATABASE_HEADER)) != DATABASE_HEADER:
            return False
        if _is_locked(database.fileno()):
            return True
    # Its writer may have died. A read-only copy could not roll the journal back.
    try:
        with RegularFile(f"{path}-journal") as journal:
            return journal.read_start(len(LIVE_JOURNAL_HEADER)) == LIVE_JOURNAL_HEADER
    except FileNotFoundError:
        return False


def _is_locked(descriptor: int) -> bool:
    """Whether a reader would have to wait. Asking takes no lock."""
    question = STRUCT_FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, SHARED_LOCK_START, SHARED_LOCK_BYTES, 0)
    try:
        lock_in_the_way, *_ = STRUCT_FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    except OSError:
        return False  # This file system has no locks.
    return bool(lock_in_the_way != fcntl.F_UNLCK)
