"""Rotates logs that their writers hold open: nginx's, and those of launches from before there was a keeper.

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
    """Return the directory of each gateway."""
    return [f"{layout.home}/gateways/{name}" for name in entries(f"{layout.home}/gateways")]


def has_writers(layout: Layout) -> bool:
    """Whether any gateway runs, or any launch still writes its own log."""
    if any(_master_pid(gateway) for gateway in gateways(layout)):
        return True
    return bool(being_written(layout))


def being_written(layout: Layout) -> list[str]:
    """Return the entries of the launches' logs that are still held open."""
    return [entry for entry in entries(layout.direct) if _is_writing(layout, entry)]


def rotate_gateway(gateway: str, segment_bytes: int) -> bool:
    """Rotate those of a gateway's logs that are full, and return whether there were any.

    Until nginx has reopened its logs, it writes to the renamed file.
    """
    logs = [f"{gateway}/{name}" for name in GATEWAY_LOGS]
    full = [log for log in logs if size(log) >= segment_bytes]
    if not full:
        return False
    master = _master_pid(gateway)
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
        status = os.fstat(file.fileno())
        # Only whole blocks can be removed from the start of a file, and not its last byte.
        head = (status.st_size - 1) // status.st_blksize * status.st_blksize
        file.seek(max(head - limit, 0))
        with open(segments.reserve_next(log), "xb", opener=_open_private) as segment:
            with suppress(OSError):  # On a full disk, the room matters more than the output.
                while file.tell() < head:
                    block = file.read(min(segments.BLOCK_BYTES, head - file.tell()))
                    if not block:
                        break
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
    """Turn a log into its next segment, and put an empty file in its place.

    The name is never missing, as nginx could not create it, and the loop would take that for damage.
    """
    status, empty = os.lstat(log), f"{os.path.dirname(log)}/.next-log"
    with open(empty, "wb", opener=_open_private) as file:
        os.fchown(file.fileno(), status.st_uid, status.st_gid)
    os.link(log, segments.reserve_next(log), follow_symlinks=False)
    os.rename(empty, log)


def _remove_head(descriptor: int, length: int) -> bool:
    """Cut off the start of a file, and return whether that worked. On ext4 and XFS it does, with a writer appending."""
    import ctypes

    library = ctypes.CDLL(None)
    fallocate = getattr(library, "fallocate64", None) or library.fallocate
    return bool(fallocate(descriptor, FALLOC_FL_COLLAPSE_RANGE, ctypes.c_int64(0), ctypes.c_int64(length)) == 0)


def _master_pid(gateway: str) -> int | None:
    """Return the pid of a gateway's nginx. In a copy of a home, the file names the original's, which does not count."""
    with suppress(OSError, ValueError):
        with open(f"{gateway}/master.json", "rb") as file:
            _, pid_text, *_ = file.read().split(b",")  # The pid is the second item of a JSON list.
        pid = int(pid_text)
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            # It takes this title only once it handles signals.
            if file.read().startswith(b"nginx: master") and _leads_to(f"/proc/{pid}/cwd", gateway):
                return pid
    return None


def _is_writing(layout: Layout, entry: str) -> bool:
    """Whether the launch that an entry names still has its log as its standard output or error."""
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
