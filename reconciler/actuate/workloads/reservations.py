"""The private ports that each home on the host has, written where every user's home can read them.

A route leads to its port whether or not the loop or the app is alive, so this must outlast both. Each home
has a directory of its own, with a link `home` to the home, and for each port a link to its target's name.
"""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile

from reconciler.home import Home

PLACE = "/var/tmp"
"""Any user can write there, and it survives a reboot, as does a route in the host's nginx."""
PREFIX = "reconcile-ports-"


class Reservations:
    """One home's reservations. Where nothing can be written it reserves nothing, and that stops no launch."""

    def __init__(self, home: Home) -> None:
        self._home = os.path.realpath(home.path)
        self._directory: str | None = None
        self._guard = contextlib.ExitStack()
        self.targets: dict[int, str] = {}
        """This home's ports, each with its target."""
        for directory, owner in directories().items():
            with contextlib.suppress(OSError):
                if os.lstat(directory).st_uid != os.geteuid():
                    continue
                if owner == self._home and self._directory is None:
                    self.targets = {port: os.readlink(f"{directory}/{port}") for port in _ports(directory)}
                    self._use(directory)
                elif _is_gone(owner):
                    shutil.rmtree(directory)

    def of_others(self) -> set[int]:
        """The ports that other homes have reserved, if those still exist."""
        ports: set[int] = set()
        for directory, owner in directories().items():
            if owner != self._home and not _is_gone(owner):
                ports.update(_ports(directory))
        return ports

    def add(self, port: int, target: str) -> None:
        self.targets[port] = target
        with contextlib.suppress(OSError):
            if self._directory and os.path.isdir(self._directory):
                os.symlink(target, f"{self._directory}/{port}")
            else:
                self._write_all()

    def remove(self, port: int) -> None:
        del self.targets[port]
        if self._directory:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._directory}/{port}")

    def close(self) -> None:
        """Let go of the directory, and remove it if it reserves nothing."""
        if self._directory and not self.targets:
            shutil.rmtree(self._directory, ignore_errors=True)
        self._guard.close()

    def _write_all(self) -> None:
        """Make a new directory, with every reservation in it."""
        directory = tempfile.mkdtemp(prefix=PREFIX, dir=PLACE)
        self._use(directory)
        os.symlink(self._home, f"{directory}/home")
        for port, target in self.targets.items():
            os.symlink(target, f"{directory}/{port}")
        os.chmod(directory, 0o755)

    def _use(self, directory: str) -> None:
        self._directory = directory
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._guard.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # systemd-tmpfiles spares what is locked.


def directories() -> dict[str, str]:
    """Each directory of reservations, with the path of its home."""
    homes = {}
    for directory in glob.glob(f"{PLACE}/{PREFIX}*"):
        with contextlib.suppress(OSError):
            homes[directory] = os.readlink(f"{directory}/home")
    return homes


def _ports(directory: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(directory) if name.isascii() and name.isdigit()]
    except OSError:
        return []


def _is_gone(home: str) -> bool:
    """Whether the home has surely been deleted. One that this user cannot see may well exist."""
    try:
        os.stat(home)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False
