"""The backup file: a plain tar, which any `tar` can open.

    home/...        the home's own files
    bindings/...    the bindings
    outside/...     files elsewhere on the host, and those that a binding names, each under its absolute path
    parents/...     the directories above those, for their modes and owners
    backup.json     the `Contents`. It comes last, so a file that was cut short has none

A path may be in it more than once, as data is first copied while its app runs. The last copy counts.
"""

import contextlib
import functools
import grp
import io
import json
import os
import pwd
import stat
import tarfile
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import IO, BinaryIO, Literal, cast

from reconciler.errors import Refusal
from reconciler.linux.paths import is_within

VERSION = 1
CONTENTS = "backup.json"
HOME, BINDINGS, OUTSIDE, PARENTS = "home", "bindings", "outside", "parents"
CHUNK = 1024 * 1024
UNSETTLED_NS = 2_000_000_000
"""A file that changed this shortly before it was read may change again with no trace in its times."""


Member = tarfile.TarInfo


@dataclass(frozen=True)
class Outside:
    """A file or a tree that a target uses, and that belongs at this path wherever the home is."""

    path: str
    target: str
    kind: Literal["data", "release", "file"]
    """An app writes only to `data`."""


@dataclass(frozen=True, kw_only=True)
class Contents:
    version: int = VERSION
    time: float
    home: str
    bindings: str
    owner: int
    """The uid that the reconciler ran as."""
    ids: dict[str, int]
    """The uid of each role, such as `app-web`."""
    outside: tuple[Outside, ...]
    inside: dict[str, str] = field(default_factory=dict)
    """For each tree of data among the home's own files, its target."""
    removed: tuple[str, ...] = ()
    """Members whose files were deleted between two copies."""
    checksum: int = 0
    """The CRC-32 of all that comes before this member."""


class Writer:
    def __init__(self, file: BinaryIO, reserve: Callable[[int], None]) -> None:
        """`reserve` is told the size of each file before it is written, and may refuse."""
        self._file, self._reserve = _Checksummed(file), reserve
        self._tar = tarfile.TarFile(fileobj=cast(IO[bytes], self._file), mode="w", copybufsize=CHUNK)
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._trees: dict[str, set[str]] = {}
        self._removed: set[str] = set()
        self._shared: dict[tuple[int, ...], str] = {}

    def add_tree(
        self, name: str, top: str, *, leave_out: Collection[str] = (), mapped: frozenset[int] = frozenset()
    ) -> None:
        """Add a tree or a file, or bring one that was added before up to date. No symlink is followed.

        `leave_out` holds names of members.
        `mapped` holds the inodes of files that a process writes through memory, which leaves no trace in their times.
        """
        present = set()
        for member, found, directory, entry in _walk(name, top, leave_out):
            unchanged = self._stamps.get(member) == _stamp(found) and found.st_ino not in mapped
            with contextlib.suppress(FileNotFoundError):
                if not unchanged:
                    self._add(member, found, directory, entry)
                present.add(member)
        gone = self._trees.get(name, set()) - present
        for member in gone:
            self._stamps.pop(member, None)
        self._removed = (self._removed - present) | gone
        self._trees[name] = present

    def add_directory(self, name: str, path: str) -> None:
        """Add a directory without what it holds."""
        self._tar.addfile(_header(name, os.stat(path), tarfile.DIRTYPE))

    def add_file(self, name: str, path: str, *, private: bool) -> None:
        """Add the file that the path leads to. A `private` one is given a mode that admits only its owner."""
        with open(path, "rb") as file:
            header = _header(name, os.fstat(file.fileno()), tarfile.REGTYPE)
            header.mode &= 0o700 if private else 0o7777
            self._reserve(header.size)
            self._tar.addfile(header, cast(IO[bytes], _Padded(file)))

    def add_bytes(self, name: str, data: bytes) -> None:
        header = tarfile.TarInfo(name)
        header.size, header.mode, header.mtime = len(data), 0o600, int(time.time())
        header.uid, header.gid = os.geteuid(), os.getegid()
        self._tar.addfile(header, io.BytesIO(data))

    def finish(self, contents: Contents) -> None:
        complete = replace(contents, removed=tuple(sorted(self._removed)), checksum=self._file.checksum)
        self.add_bytes(CONTENTS, json.dumps(asdict(complete)).encode())
        self._tar.close()

    def _add(self, member: str, found: os.stat_result, directory: int, entry: str) -> None:
        if stat.S_ISDIR(found.st_mode):
            self._tar.addfile(_header(member, found, tarfile.DIRTYPE))
        elif stat.S_ISLNK(found.st_mode):
            self._tar.addfile(_header(member, found, tarfile.SYMTYPE, os.readlink(entry, dir_fd=directory)))
        else:
            self._add_file(member, directory, entry)
        self._tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header in memory.

    def _add_file(self, member: str, directory: int, entry: str) -> None:
        with open(os.open(entry, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as file:
            found, began = os.fstat(file.fileno()), time.time_ns()
            if not stat.S_ISREG(found.st_mode):
                raise FileNotFoundError(entry)
            # Releases share their unchanged files, and never change them.
            shared = found.st_nlink > 1 and "/releases/" in member and not found.st_mode & 0o222
            first = self._shared.setdefault(_stamp(found), member) if shared else member
            if first != member:
                self._tar.addfile(_header(member, found, tarfile.LNKTYPE, first))
            else:
                self._reserve(found.st_size)
                self._tar.addfile(_header(member, found, tarfile.REGTYPE), cast(IO[bytes], _Padded(file)))
        self._stamps[member] = _stamp(found) if began - found.st_ctime_ns > UNSETTLED_NS else None


class Reader:
    """Raises Refusal unless the file is a whole backup."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        try:
            self._tar = tarfile.TarFile(fileobj=file, copybufsize=CHUNK)
            members = self._tar.getmembers()
            if not members or members[-1].name != CONTENTS:
                raise Refusal(f"{path} is not a backup, or was cut short; take another")
            self.contents = _contents(self.read(members[-1]))
        except tarfile.TarError as error:
            raise Refusal(f"{path} is not a backup, or was cut short ({error}); decompress it if need be") from None
        except (ValueError, TypeError, KeyError) as error:
            raise Refusal(f"{path} is damaged, or is from a newer version of reconcile: {error}") from None
        if self.contents.version > VERSION:
            raise Refusal(f"{path} is from a newer version of reconcile; upgrade")
        if _checksum(file, members[-1].offset) != self.contents.checksum:
            raise Refusal(f"{path} is damaged: its checksum is wrong; use another copy")
        if odd := [member.name for member in members if {"", ".", ".."} & set(member.name.split("/"))]:
            raise Refusal(f"{path} holds the path {odd[0]}, which no backup has")
        self._first = {member.name: member for member in reversed(members)}
        self.linked = {member.linkname for member in members if member.islnk()}
        self.members = {member.name: member for member in members[:-1]}
        for name in self.contents.removed:
            self.members.pop(name, None)

    def under(self, name: str) -> list[tarfile.TarInfo]:
        """The member of this name and all below it, each directory before what it holds."""
        below = [member for path, member in self.members.items() if is_within(path, name)]
        return sorted(below, key=lambda member: member.name)

    def open(self, member: tarfile.TarInfo) -> IO[bytes]:
        return self._tar.extractfile(self._first[member.linkname] if member.islnk() else member) or io.BytesIO()

    def read(self, member: tarfile.TarInfo) -> bytes:
        return self.open(member).read()


class _Checksummed:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._written, self.checksum = file, 0, 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._written += len(data)
        self.checksum = zlib.crc32(data, self.checksum)

    def tell(self) -> int:
        return self._written


@dataclass
class _Padded:
    """Gives as many bytes as the header promised, even if the file has shrunk. Such a file is copied again."""

    file: BinaryIO

    def read(self, size: int) -> bytes:
        return self.file.read(size).ljust(size, b"\0")


def _walk(name: str, top: str, leave_out: Collection[str]) -> Iterator[tuple[str, os.stat_result, int, str]]:
    """Each file, link and directory, with its parent's descriptor: an app cannot lead the walk elsewhere."""
    parent, entry = os.path.split(top)
    try:
        directory = os.open(parent, os.O_PATH)
    except FileNotFoundError:
        return
    try:
        yield from _walk_entry(name, directory, entry, leave_out)
    finally:
        os.close(directory)


def _walk_entry(
    name: str, directory: int, entry: str, leave_out: Collection[str]
) -> Iterator[tuple[str, os.stat_result, int, str]]:
    try:
        found = os.stat(entry, dir_fd=directory, follow_symlinks=False)
        if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
            yield name, found, directory, entry
        if not stat.S_ISDIR(found.st_mode) or entry == "lost+found":
            return
        inner = os.open(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        yield name, found, directory, entry
        for child in sorted(os.listdir(inner)):
            if (member := f"{name}/{child}") not in leave_out:
                yield from _walk_entry(member, inner, child, leave_out)
    finally:
        os.close(inner)


def _stamp(found: os.stat_result) -> tuple[int, int, int, int]:
    return found.st_dev, found.st_ino, found.st_ctime_ns, found.st_size


def _header(name: str, found: os.stat_result, kind: bytes, link: str = "") -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type, header.linkname = kind, link
    header.mode, header.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
    header.uid, header.gid = found.st_uid, found.st_gid
    header.uname, header.gname = _names(found.st_uid, found.st_gid)
    header.size = found.st_size if kind == tarfile.REGTYPE else 0
    return header


@functools.cache
def _names(uid: int, gid: int) -> tuple[str, str]:
    """The owner's and the group's names, by which another machine finds their ids."""
    user = group = ""
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(uid).pw_name
    with contextlib.suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    return user, group


def _contents(data: bytes) -> Contents:
    """Not by the store's codec, which refuses the names of files that are not UTF-8."""
    fields = json.loads(data)
    return Contents(**fields | {"outside": tuple(Outside(**outside) for outside in fields["outside"])})


def _checksum(file: BinaryIO, size: int) -> int:
    checksum = 0
    file.seek(0)
    while size and (chunk := file.read(min(size, CHUNK))):
        checksum, size = zlib.crc32(chunk, checksum), size - len(chunk)
    return checksum
