"""The loop's side of the log keeper: starts it, and hands it pipes."""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from reconciler import keeper
from reconciler.home import Home
from reconciler.keeper import service
from reconciler.keeper.layout import Layout, await_idle, entries, entry_of, pipe_of
from reconciler.linux import disk

PIPE_BYTES = 1024 * 1024
"""What an app can print while no keeper reads. The kernel takes the memory only as it is used."""
PATIENCE_SECONDS = 1.0


class KeeperClient:
    """Makes the pipes of one home's logs, and keeps a keeper running while there are any.

    It holds each pipe open too, so that an app's last words outlive both the app and a keeper that was killed.
    """

    def __init__(self, home: Home, limit: int) -> None:
        self._layout = Layout(home.path)
        self._command = _command(limit)
        self._held: dict[str, int] = {}
        """A reading end of each pipe, by its entry."""
        self._wake: int | None = None
        self._started: list[subprocess.Popen[bytes]] = []

    @contextlib.contextmanager
    def pipe(self, log: str) -> Iterator[None]:
        """Give the log a pipe for the block. After it, the pipe lasts as long as some process can write to it."""
        wake = self._lay_out()
        writer = self._reopen(log) or self._create(log)
        try:
            self._hold(entry_of(log))
            self.ensure_running()
            with contextlib.suppress(BlockingIOError):
                os.write(wake, b"\n")
            yield
        finally:
            os.close(writer)

    def ensure_running(self) -> None:
        """Start a keeper unless one holds the lock.

        Call it after adding work: a keeper looks for work once more after it has let go of the lock.
        """
        self._lay_out()
        lock = os.open(self._layout.lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        else:
            self._start(lock)
        finally:
            os.close(lock)

    def tend(self, direct_writers: Mapping[str, int]) -> None:
        """See that a keeper runs if one is needed. `direct_writers` has a pid for each log that has no pipe."""
        self._started = [process for process in self._started if process.poll() is None]
        piped = set(entries(self._layout.pipes))
        for entry in self._held.keys() - piped:
            os.close(self._held.pop(entry))
        for entry in piped - self._held.keys():
            self._hold(entry)
        self._register({entry_of(log): pid for log, pid in direct_writers.items()})
        if piped or service.has_work(self._layout):
            self.ensure_running()

    def has_pipe(self, log: str) -> bool:
        """Whether the log has a pipe. Only one that is not held yet, as at the loop's start, is looked for on disk."""
        return entry_of(log) in self._held or os.path.exists(f"{self._layout.pipes}/{entry_of(log)}")

    async def close(self) -> None:
        """Leave a keeper that holds every pipe or, if nothing is left to keep, none."""
        if self._wake is not None:
            if service.has_work(self._layout):
                with contextlib.suppress(OSError):
                    self.ensure_running()
            os.close(self._wake)
            self._wake = None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._is_leaving() and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        for reader in self._held.values():
            os.close(reader)
        self._held.clear()

    def _is_leaving(self) -> bool:
        """Whether a keeper has yet to finish an ended pipe, or to end itself."""
        if any(_has_ended(self._layout.pipes, entry, reader) for entry, reader in self._held.items()):
            return True
        if service.has_work(self._layout):
            return False
        try:
            os.close(os.open(self._layout.wake, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:  # Nobody has it open for reading, but a keeper may still be on its way there.
            return any(process.poll() is None for process in self._started)
        return True

    def _lay_out(self) -> int:
        """Make the keeper's directory if it is missing, and return the descriptor that wakes the keeper."""
        if self._wake is not None:
            if os.fstat(self._wake).st_nlink and os.path.isdir(self._layout.pipes):
                return self._wake
            os.close(self._wake)
            self._wake = None
        for directory in (self._layout.directory, self._layout.pipes, self._layout.direct):
            with contextlib.suppress(FileExistsError):
                os.mkdir(directory, 0o700)
            os.chmod(directory, 0o700)
        command = Path(self._layout.command)
        wanted = os.fsencode("\0".join(self._command))
        if not command.exists() or command.read_bytes() != wanted:
            disk.write(str(command), wanted, 0o600)
        if not Path(self._layout.wake).is_fifo():
            disk.remove(self._layout.wake)
            os.mkfifo(self._layout.wake, 0o600)
        self._wake = os.open(self._layout.wake, os.O_RDWR | os.O_NONBLOCK)
        return self._wake

    def _start(self, lock: int) -> None:
        """Start a keeper, which inherits the lock."""
        process = subprocess.Popen(
            [*self._command, str(lock)],
            cwd=self._layout.home,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        self._started.append(process)

    def _reopen(self, log: str) -> int | None:
        """Open the pipe of an earlier build or attempt, unless the keeper was just removing it."""
        try:
            writer = os.open(pipe_of(log), os.O_RDWR)
        except FileNotFoundError:
            return None
        await_idle(log, PATIENCE_SECONDS)
        if os.fstat(writer).st_nlink:
            return writer
        os.close(writer)
        return None

    def _create(self, log: str) -> int:
        """Make the log's pipe, and return a writing end.

        It gets its name only once it has a writer, or the keeper would take it for one that has ended.
        """
        unnamed = f"{self._layout.pipes}/.new"
        disk.remove(unnamed)
        os.mkfifo(unnamed)
        # An app opens /dev/stdout as whichever user it is. The directory keeps all others from the pipe.
        os.chmod(unnamed, 0o666)
        writer = os.open(unnamed, os.O_RDWR)
        if os.geteuid() == 0:  # Large pipes would use up another user's allowance, and shrink all its later ones.
            with contextlib.suppress(OSError):
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.rename(unnamed, pipe_of(log))
        return writer

    def _hold(self, entry: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            reader = os.open(f"{self._layout.pipes}/{entry}", os.O_RDONLY | os.O_NONBLOCK)
            if entry in self._held:
                os.close(self._held[entry])
            self._held[entry] = reader

    def _register(self, writers: Mapping[str, int]) -> None:
        """Tell the keeper of the logs that launches write directly, and drop those whose writer has gone."""
        registered = set(entries(self._layout.direct))
        for entry in registered - writers.keys():
            link = f"{self._layout.direct}/{entry}"
            if not os.path.exists(f"/proc/{os.readlink(link)}"):
                disk.remove(link)
        for entry in writers.keys() - registered:
            self._lay_out()
            disk.link(f"{self._layout.direct}/{entry}", str(writers[entry]))


def _has_ended(directory: str, entry: str, reader: int) -> bool:
    """Whether a pipe that is still there has lost its last writer."""
    poll = select.poll()
    poll.register(reader, select.POLLHUP)
    return bool(poll.poll(0)) and os.path.exists(f"{directory}/{entry}")


def _command(limit: int) -> list[str]:
    """The keeper's command line. A keeper that finds it changed replaces itself, so it holds a digest of the source."""
    package = Path(keeper.__file__).parent
    source = b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))
    version = hashlib.sha256(source + sys.version.encode()).hexdigest()[:12]
    return [os.path.realpath(sys.executable), "-I", "-S", str(package / "__main__.py"), version, str(limit)]
