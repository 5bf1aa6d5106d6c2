"""Short runs of the host's own programs, for callers that may block. `actuate.commands` awaits them instead."""

import contextlib
import os
import shutil
import signal
import subprocess

from reconciler import wording
from reconciler.errors import Refusal
from reconciler.linux import processes

SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
DEATH_SECONDS = 1.0
"""How long a killed program is waited for. One that is stuck in the kernel is left behind."""


class Stalled(Refusal):
    """A program was ended at its limit, so nobody knows how much of its work it did."""

    def __init__(self, program: str, seconds: float) -> None:
        super().__init__(f"{os.path.basename(program)} did not finish within {seconds:g} s")


def find(name: str) -> str:
    program = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{SYSTEM_PATH}")
    if program is None:
        raise Refusal(f"{name} is not installed")
    return program


def environment() -> dict[str, str]:
    return {**os.environ, "LC_ALL": "C"}


def capture(*argv: str, seconds: float = 30) -> subprocess.CompletedProcess[bytes]:
    """Run a program to its end, whatever its exit status."""
    process = subprocess.Popen(
        [find(argv[0]), *argv[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment(),
        start_new_session=True,
    )
    try:
        printed, said = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        kill(process.pid, collected=process.returncode is not None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=DEATH_SECONDS)
        raise Stalled(argv[0], seconds) from None
    return subprocess.CompletedProcess(argv, process.returncode, printed, said)


def run(*argv: str, seconds: float = 30) -> str:
    """Return what the program printed. A failure is a `Refusal` with the end of what it said."""
    done = capture(*argv, seconds=seconds)
    return outcome(argv[0], done.returncode, done.stdout, done.stderr)


def outcome(program: str, status: int, printed: bytes, said: bytes) -> str:
    if status:
        raise Refusal(f"{os.path.basename(program)} failed: {last_words(said or printed) or status}")
    return printed.decode(errors="replace")


def last_words(said: bytes) -> str:
    lines = wording.without_controls(said.decode(errors="replace")).strip().splitlines()
    return " ".join(lines[-3:])[-600:]


def kill(leader: int, *, collected: bool) -> None:
    """Kill a program that leads its own session, and all that it started. A `collected` pid may be another's."""
    descendants: list[int] = []
    if not collected:
        with contextlib.suppress(OSError):  # Even with no descriptor left to list them, the session is killed.
            descendants = list(processes.descendants(leader))
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    for pid in descendants:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
