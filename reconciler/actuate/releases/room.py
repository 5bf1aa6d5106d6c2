"""Keeps a deploy from filling a disk, which would stop the store and every target's restarts.

What the reconciler writes itself, it asks a `Room` for first. What another program writes is `watched`.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from reconciler.errors import Refusal

MIB = 1024 * 1024
RESERVED_BYTES = 256 * MIB
RESERVED_FILES = 4096
RESERVED_SHARE = 10
"""On a small file system, the reserve is one part in this many."""

BLOCK = 4096
UNCHECKED_BYTES = 64 * BLOCK
FASTEST_WRITER = 4096 * MIB
"""Bytes a second. It sets how often a watched disk is looked at."""


class NoRoom(Refusal):
    def __init__(self, what: str, path: str, figures: str) -> None:
        super().__init__(
            f"{what} would fill the disk of {path}, so it was stopped: {figures} kept free for the store and for "
            "restarts. Make room, lower `retain_releases`, or keep large files out of the release"
        )


class Room:
    """The space on the file system that holds `path`, or will hold it."""

    def __init__(self, path: str) -> None:
        while not os.path.exists(path):
            path = os.path.dirname(path)
        self._path = path
        self._unchecked = UNCHECKED_BYTES

    def take(self, size: int, what: str) -> None:
        """Call before writing `size` bytes. Small amounts are added up, so that they cost no look each."""
        self._unchecked += max(size, BLOCK)
        if self._unchecked >= UNCHECKED_BYTES:
            self._unchecked = 0
            self.require(size, what)

    def require(self, size: int, what: str) -> int:
        """Refuses unless `size` bytes fit above the reserve. Gives the number that do."""
        found = os.statvfs(self._path)
        # A file system with no fixed size or number of files reports totals of zero.
        free = found.f_bavail * found.f_frsize
        reserve = min(RESERVED_BYTES, found.f_blocks * found.f_frsize // RESERVED_SHARE)
        if found.f_blocks and free - reserve < size:
            needed = f"it takes {size // MIB} MiB, " if size > MIB else ""
            raise NoRoom(what, self._path, f"{needed}{free // MIB} MiB are left, and {reserve // MIB} MiB are")
        files = min(RESERVED_FILES, found.f_files // RESERVED_SHARE)
        if found.f_favail < files:
            raise NoRoom(what, self._path, f"{found.f_favail} inodes are left, and {files} are")
        return free - reserve if found.f_blocks else 2**62


@contextlib.contextmanager
def watched(rooms: Sequence[Room], what: str, halt: Callable[[], None]) -> Iterator[None]:
    """Calls `halt`, from another thread, when a disk is down to its reserve. The block then ends in `NoRoom`."""
    done = threading.Event()
    refusals: list[NoRoom] = []

    def spare() -> int:
        return min(room.require(UNCHECKED_BYTES, what) for room in rooms)

    def watch() -> None:
        try:
            while not done.wait(min(max(spare() / FASTEST_WRITER, 0.002), 0.5)):
                pass
        except NoRoom as refusal:
            refusals.append(refusal)
            if not done.is_set():
                halt()
        except FileNotFoundError:
            return  # The work has ended, and its directory was removed.

    threading.Thread(target=watch, name="room", daemon=True).start()
    try:
        yield
    except Exception:
        # The program may have hit the end of the disk between two looks.
        if not refusals:
            spare()
            raise
    finally:
        done.set()
    if refusals:
        raise refusals[0]
