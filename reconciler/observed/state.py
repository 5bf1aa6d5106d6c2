"""Whether anything has written to a state directory."""

import hashlib
import os
import time

CLOCK_TICK = 0.02


def fingerprint(directory: str) -> str:
    """Changes with any write. The kernel sets a file's ctime and no process can set it back."""
    digest = hashlib.sha256()
    for parent, directories, names in os.walk(directory, onerror=_unless_missing):
        directories.sort()
        digest.update(os.fsencode(f"{directories}\0") if directories else b"")
        for name in sorted(names):
            found = os.lstat(path := f"{parent}/{name}")
            digest.update(os.fsencode(f"{path}\0{found.st_ino} {found.st_size} {found.st_ctime_ns}\0"))
    # File times move in ticks. A later write must not fall in the same tick as the last one.
    time.sleep(CLOCK_TICK)
    return digest.hexdigest()


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
