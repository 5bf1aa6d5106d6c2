"""Logs that their writers hold open as plain files: nginx's, and those of launches from before there was a keeper.

Each file belongs to its writer, but lies in a directory that the writer cannot change.
"""

import os
import signal
from contextlib import suppress

from reconciler.keeper import segments
from reconciler.keeper.layout import Layout, entries

GATEWAY_LOGS = ("access.log", "error.log")
FALLOC_FL_COLLAPSE_RANGE = 8


def gateways(layout: Layout) -> list[str]:
    return [f"{layout.home}/gateways/{name}" for name in entries(f"{layout.home}/gateways")]


def has_writers(layout: Layout) -> bool:
    if any(_master(gateway) for gateway in gateways(layout)):
        return True
    return bool(being_written(layout))


def being_written(layout: Layout) -> list[str]:
    """The entries of the launches' logs that are still held open."""
    return [entry for entry in entries(layout.direct) if _is_writing(layout, entry)]


def rotate_gateway(gateway: str, segment_bytes: int) -> bool:
    """Say whether a log was rotated. Until nginx has reopened its logs, it writes to the renamed file."""
    full = [log for name in GATEWAY_LOGS if size(log := f"{gateway}/{name}") >= segment_bytes]
    master = _master(gateway) if full else None
    if master is None:
        return False
    try:
        for log in full:
            _replace_with_empty(log)
    finally:
        os.kill(master, signal.SIGUSR1)
    return True


def rotate_in_place(log: str, limit: int) -> None:
    """Move the log's content to a segment, for a writer that cannot be told to reopen it."""
    with open(log, "r+b", buffering=0, opener=_open_private) as file:
        found = os.fstat(file.fileno())
        head = found.st_size - 1 - (found.st_size - 1) % found.st_blksize
        file.seek(max(head - limit, 0))
        with open(segments.reserve_next(log), "xb", opener=_open_private) as segment:
            with suppress(OSError):  # On a full disk, the room matters more than the output.
                while file.tell() < head and (block := file.read(min(segments.BLOCK_BYTES, head - file.tell()))):
                    segment.write(block)
            if not _remove_head(file.fileno(), head):
                # Only what is written between these two calls is lost.
                rest = file.read(limit)
                file.truncate(0)
                segment.write(rest)


def size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def _replace_with_empty(log: str) -> None:
    """The name is never missing, as nginx could not create it, and the loop would take that for damage."""
    found, empty = os.lstat(log), f"{os.path.dirname(log)}/.next-log"
    with open(empty, "wb", opener=_open_private) as file:
        os.fchown(file.fileno(), found.st_uid, found.st_gid)
    os.link(log, segments.reserve_next(log), follow_symlinks=False)
    os.rename(empty, log)


def _remove_head(descriptor: int, length: int) -> bool:
    """ext4 and XFS can do this without disturbing a writer that appends."""
    import ctypes

    library = ctypes.CDLL(None)
    fallocate = getattr(library, "fallocate64", None) or library.fallocate
    return bool(fallocate(descriptor, FALLOC_FL_COLLAPSE_RANGE, ctypes.c_int64(0), ctypes.c_int64(length)) == 0)


def _master(gateway: str) -> int | None:
    """The pid of the gateway's nginx. In a copy of a home, the file names the original's, which does not count."""
    with suppress(OSError, ValueError, IndexError):
        with open(f"{gateway}/master.json", "rb") as file:
            pid = int(file.read().split(b",")[1])
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            # It takes this title only once it handles signals.
            if file.read().startswith(b"nginx: master") and _leads_to(f"/proc/{pid}/cwd", gateway):
                return pid
    return None


def _is_writing(layout: Layout, entry: str) -> bool:
    with suppress(OSError):
        pid = os.readlink(f"{layout.direct}/{entry}")
        return any(_leads_to(f"/proc/{pid}/fd/{number}", layout.log(entry)) for number in (1, 2))
    return False


def _leads_to(link: str, path: str) -> bool:
    try:
        return os.path.samefile(link, path)
    except PermissionError:  # In a container, root may not look into the processes of other users.
        return os.geteuid() == 0
    except OSError:
        return False


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
