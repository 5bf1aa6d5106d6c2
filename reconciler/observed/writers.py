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

from reconciler.home import Home
from reconciler.model import codec
from reconciler.model.facts import StateDirectory, Writer
from reconciler.model.target import Target
from reconciler.observed import files, processes

FLOCK = struct.Struct("hhqqi4x")
LOCKED_BYTES = range(1 << 60, 1 << 61)

_writer_in = files.Parsed(lambda data: codec.loads(Writer, data))


def observe(home: Home, target: Target) -> StateDirectory:
    directory = os.path.realpath(home.state(target))
    writer = _writer_in(writer_file(home, target))
    try:
        with opened(directory) as descriptor, os.scandir(descriptor) as entries:
            empty = all(entry.name == "lost+found" for entry in entries)
            return StateDirectory(writer, empty=empty, in_use=is_in_use(home, target, descriptor))
    except (FileNotFoundError, NotADirectoryError):
        return StateDirectory(writer, empty=True)
    except PermissionError:
        return StateDirectory(writer, empty=False)


def writer_file(home: Home, target: Target) -> str:
    """The path of the writer file. It falls back to the home where the reconciler may not write beside the state."""
    parent, name = os.path.split(os.path.realpath(home.state(target)))
    if os.path.isdir(parent) and not os.access(parent, os.W_OK):
        return f"{home.target(target.name)}/.state.writer"
    return f"{parent}/.{name}.writer"


def is_in_use(home: Home, target: Target, descriptor: int) -> bool:
    """Whether another target, of this home or any other, holds the lock or still runs the last writer."""
    own = own_byte(home, target)
    for start, end in ((LOCKED_BYTES.start, own), (own + 1, LOCKED_BYTES.stop + 1)):
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, start, end - start, 0))
        if FLOCK.unpack(found)[0] != fcntl.F_UNLCK:
            return True
    # A systemd unit cannot inherit the lock, and an app may close it.
    writer = _writer_in(writer_file(home, target))
    if writer is None or writer.process is None or writer.owner == own:
        return False
    return writer.inode == os.fstat(descriptor).st_ino and processes.alive(writer.process)


def own_lock(home: Home, target: Target) -> bytes:
    """The argument with which `fcntl` takes this target's lock."""
    return FLOCK.pack(fcntl.F_RDLCK, 0, own_byte(home, target), 1, 0)


@contextlib.contextmanager
def opened(directory: str) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def own_byte(home: Home, target: Target) -> int:
    """A number for this target of this home. It survives a rename of the home, and differs in a copy."""
    try:
        found = os.stat(home.path)
        place = f"{found.st_dev} {found.st_ino}"
    except FileNotFoundError:  # A dry run, before the home is made.
        place = home.path
    digest = hashlib.sha256(os.fsencode(f"{place} {target.name}")).digest()
    return LOCKED_BYTES.start + 1 + int.from_bytes(digest[:7])
