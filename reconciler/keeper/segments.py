"""How a log lies on disk, and how much of it is kept.

`NAME.log` holds the newest output. Older segments are `NAME.log.NUMBER`, in rising order. Each line
that came through a pipe begins with its time in UTC and a tab. `NAME.secrets` holds what is masked.
`NAME.rotated` says that there may be segments, which spares most readers a listing of the directory.
"""

import os
import time
from contextlib import suppress

from reconciler.keeper.layout import entries

BUILD = "build.log"
STAMP_BYTES = len("2000-01-01T00:00:00.000Z\t")
BLOCK_BYTES = 64 * 1024
SEGMENTS = 8
MIN_WEIGHT = 4096
"""What a file takes of the disk however short it is. Counting it bounds the number of files."""
MAX_OVERHEAD = 4
"""Times do not count towards the limit, unless they make a file more than this many times as large."""


def stamp() -> bytes:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z\t".encode()


def secrets_file(log: str) -> str:
    return log.removesuffix(".log") + ".secrets"


def by_log(directory: str) -> dict[str, list[str]]:
    """Each log in the directory, with the paths of its files, the oldest first."""
    numbered: dict[str, list[tuple[float, str]]] = {}
    for name in entries(directory):
        log, _, number = name.rpartition(".")
        if number == "log":
            numbered.setdefault(name, []).append((float("inf"), name))
        elif log.endswith(".log") and number.isdecimal():
            numbered.setdefault(log, []).append((int(number), name))
    return {
        f"{directory}/{log}": [f"{directory}/{name}" for _, name in sorted(files)] for log, files in numbered.items()
    }


def files_of(log: str) -> list[str]:
    """The paths of a log's files, the oldest first."""
    if os.path.exists(_rotated_mark(log)) or os.path.exists(f"{log}.1"):
        return by_log(os.path.dirname(log)).get(log, [])
    return [log]


def reserve_next(log: str) -> str:
    """The path for the log's next segment."""
    os.close(os.open(_rotated_mark(log), os.O_WRONLY | os.O_CREAT, 0o600))
    numbers = [int(path.rpartition(".")[2]) for path in files_of(log) if path != log]
    return f"{log}.{max(numbers, default=0) + 1}"


class Retention:
    """Keeps the newest `limit` bytes of output in a directory of logs, and at most one segment more."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.segment_bytes = limit // SEGMENTS
        self._weights: dict[str, dict[tuple[int, int, int], int]] = {}

    def trim(self, directory: str, in_use: set[str]) -> None:
        """Delete the oldest files. A build has a limit of its own, so that it cannot push out an app's output."""
        logs, build = by_log(directory), f"{directory}/{BUILD}"
        known, self._weights[directory] = self._weights.get(directory, {}), {}
        for group in ({build: logs.pop(build, [])}, logs):
            files = _newest_first(group)
            if sum(max(found.st_size, MIN_WEIGHT) for _, _, found in files) <= self.limit:
                continue
            kept = 0
            for log, path, found in files:
                if kept < self.limit:
                    identity = found.st_ino, found.st_size, found.st_mtime_ns
                    weight = self._weights[directory][identity] = known.get(identity) or _weigh(path, found.st_size)
                    kept += weight
                elif path not in in_use:
                    _remove(path)
                    group[log].remove(path)
                    if not group[log] and log not in in_use:
                        _remove(secrets_file(log))
                        _remove(_rotated_mark(log))


def _rotated_mark(log: str) -> str:
    return log.removesuffix(".log") + ".rotated"


def _newest_first(logs: dict[str, list[str]]) -> list[tuple[str, str, os.stat_result]]:
    files = []
    for log, paths in logs.items():
        for path in reversed(paths):  # The sort keeps this order for files that were written in one tick.
            with suppress(FileNotFoundError):
                files.append((log, path, os.lstat(path)))
    return sorted(files, key=lambda file: -file[2].st_mtime_ns)


def _weigh(path: str, size: int) -> int:
    """How much of the limit a file uses: its bytes, without the times that the keeper added."""
    if size <= MIN_WEIGHT:
        return MIN_WEIGHT
    lines = 0
    with suppress(FileNotFoundError), open(path, "rb") as file:
        block = file.read(BLOCK_BYTES)
        has_stamps = b"Z\t" in block
        while block and has_stamps:
            lines += block.count(b"\n")
            block = file.read(BLOCK_BYTES)
    return max(size - lines * STAMP_BYTES, size // MAX_OVERHEAD, MIN_WEIGHT)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
