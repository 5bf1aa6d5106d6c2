"""Who wrote to a state directory last, and who may be writing to it now. Neither answer needs the store.

The *writer file* lies beside the real directory and names the last launch that was allowed to write.
It cannot lie inside, because programs such as `initdb` insist on an empty directory.

The *lock* is the kernel's, on the directory itself, and a launch's processes inherit it. A directory
takes only shared locks, so each target locks a byte of its own and then looks for a lock on any other.
That also keeps out of the way of an app that calls `flock` on its own directory.
"""

import contextlib
import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.home import Home
from reconciler.linux import files, processes
from reconciler.linux.processes import ProcessId
from reconciler.model import codec
from reconciler.model.facts import StateDirectory, Writer
from reconciler.model.target import Target

FLOCK = struct.Struct("hhqqi4x")
"""The kernel's `struct flock`: type, whence, start, length and pid."""
LOCKED_BYTES = range(1 << 60, 1 << 61)


@dataclass(frozen=True, kw_only=True)
class WriterFile(Writer):
    """The whole of the writer file: the last writer, and what tells whether it is still at work."""

    owner: int = 0
    """Tells its target from a namesake in another home."""
    inode: int = 0
    """Tells the directory from a copy of it."""
    process: ProcessId | None = None
    """Its main process on this host, which any other home can look for."""


def observe(home: Home, target: Target) -> StateDirectory:
    """Find who wrote to the target's state directory last, whether it is empty, and whether another is using it."""
    directory = os.path.realpath(home.state(target))
    writer = last_writer(home, target.name, directory)
    try:
        with opened(directory) as descriptor, os.scandir(descriptor) as entries:
            empty = all(entry.name == "lost+found" for entry in entries)
            in_use = is_in_use(descriptor, writer, own_byte(home, target.name))
            return StateDirectory(writer, empty=empty, in_use=in_use)
    except (FileNotFoundError, NotADirectoryError):
        return StateDirectory(writer, empty=True)
    except PermissionError:
        return StateDirectory(writer, empty=False)


def last_writer(home: Home, name: str, directory: str) -> WriterFile | None:
    """Read the directory's writer file. One that is missing, out of reach or garbled names nobody."""
    return files.parse_if_readable(writer_file(home, name, directory), lambda content: codec.loads(WriterFile, content))


def writer_file(home: Home, name: str, directory: str) -> str:
    """The path of the writer file. It lies in the home if the reconciler may not write beside the state."""
    beside = file_beside(directory)
    parent = os.path.dirname(beside)
    if os.path.isdir(parent) and not os.access(parent, os.W_OK):
        return f"{home.target(name)}/.state.writer"
    return beside


def file_beside(directory: str) -> str:
    """The writer file's usual place: beside the real directory, wherever a symlink leads."""
    return name_beside(os.path.realpath(directory))


def name_beside(directory: str) -> str:
    """Like `file_beside`, but it does not look at the disk, so it also serves for a path in an archive."""
    parent, name = os.path.split(os.path.normpath(directory))
    return os.path.join(parent, f".{name}.writer")


def belongs_to(home: Home, name: str, directory: str) -> bool:
    """Whether this target of this home was the last to write there, and nobody else is using it."""
    writer = last_writer(home, name, directory)
    return writer is not None and writer.owner == own_byte(home, name) and not is_used_by_another(home, name, directory)


def is_used_by_another(home: Home, name: str, directory: str) -> bool:
    with opened(directory) as descriptor:
        return is_in_use(descriptor, last_writer(home, name, directory), own_byte(home, name))


def is_in_use(descriptor: int, writer: WriterFile | None, own: int) -> bool:
    """Whether another target, of this home or any other, holds the lock or still runs the last writer."""
    for start, end in ((LOCKED_BYTES.start, own), (own + 1, LOCKED_BYTES.stop + 1)):
        obstacle = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, start, end - start, 0))
        lock_type, *_ = FLOCK.unpack(obstacle)
        if lock_type != fcntl.F_UNLCK:
            return True
    # A systemd unit cannot inherit the lock, and an app may close it.
    if writer is None or writer.process is None or writer.owner == own:
        return False
    try:
        return writer.inode == os.fstat(descriptor).st_ino and processes.alive(writer.process)
    except processes.Hidden:
        return True  # What cannot be verified counts as a writer.


@contextlib.contextmanager
def opened(directory: str) -> Iterator[int]:
    """Hold a descriptor of the directory for the length of the block."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def own_byte(home: Home, name: str) -> int:
    """The byte that this target of this home locks. It survives a rename of the home, and differs in a copy."""
    try:
        status = os.stat(home.path)
        place = f"{status.st_dev} {status.st_ino}"
    except FileNotFoundError:  # A dry run, before the home is made.
        place = home.path
    digest = hashlib.sha256(os.fsencode(f"{place} {name}")).digest()
    return LOCKED_BYTES.start + 1 + int.from_bytes(digest[:7])
