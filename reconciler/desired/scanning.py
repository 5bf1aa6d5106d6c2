"""Reads one file of the bindings directory, unless it is as it was when it was last read."""

import fcntl
import os
import signal
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.desired import to_target
from reconciler.desired.document import Document
from reconciler.desired.problems import WHOLE_FILE, Finding, Problem, RejectedFile
from reconciler.model.target import Target


class _Version(NamedTuple):
    """Differs after any write to a file, or change of its mode."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


@dataclass(frozen=True, kw_only=True)
class ScannedFile:
    """A binding, judged by itself: it has either a target or problems."""

    document: Document
    version: _Version | None
    """None if the file must be read again even if it does not change."""
    target: Target | None = None
    problems: tuple[Problem, ...] = ()
    is_being_written: bool = False

    @property
    def name(self) -> str:
        """The name of its target or, if it is invalid, the one that it was probably meant to have."""
        return self.target.name if self.target else to_target.default_name(self.document.file)


def scan(file: str, last: ScannedFile | None, run_as: str | None) -> ScannedFile | None:
    """Return what the file holds now: `last` itself if it has not changed, and None if it is gone."""
    try:
        status = os.stat(file)
    except OSError:
        return _read(file, None, run_as) if os.path.lexists(file) else None
    version = _Version(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return last if last and last.version == version else _read(file, version, run_as)


def _read(file: str, version: _Version | None, run_as: str | None) -> ScannedFile:
    document = Document(file, "")
    try:
        document = Document.read(file)
        if _has_writer(file):
            finding = Finding(WHOLE_FILE, "it is still being written", "it is read once it is closed")
            problems = tuple(document.place([finding]))
            return ScannedFile(document=document, version=None, problems=problems, is_being_written=True)
        return ScannedFile(document=document, version=version, target=to_target.load(document, run_as))
    except RejectedFile as rejection:
        return ScannedFile(document=document, version=version, problems=rejection.problems)


def _has_writer(file: str) -> bool:
    """Whether any process has the file open for writing. That matters, as half a binding can be valid TOML.

    The kernel tells by refusing a read lease.
    """
    try:
        with open(file, "rb") as source:
            # A writer that arrives during the lease raises a signal, so choose one that is ignored.
            fcntl.fcntl(source, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(source, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
