"""Copies a tree into a read-only one, computing its digest and its manifest on the way."""

import contextlib
import hashlib
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from reconciler.actuate.releases.room import Room
from reconciler.errors import Abandoned, Refusal
from reconciler.observed.releases import manifests, trees
from reconciler.observed.releases.manifests import Item, Manifest
from reconciler.observed.releases.trees import Entry, Reader, Rules

Feed = Callable[[bytes], None]


@dataclass(frozen=True)
class Copier:
    """Makes one copy. The callbacks get a path relative to the top of the tree."""

    stop: threading.Event
    room: Room
    rules: Rules = trees.AS_IT_IS
    executable: Callable[[str, int], bool] = lambda relative, mode: trees.is_executable(mode)
    rewrite: Callable[[str, bytes], bytes] = lambda relative, data: data
    """Sees each small file whole. The digest is of the original."""
    written: list[str] = field(default_factory=list)
    manifest: Manifest = field(default_factory=dict)

    def tree(self, source: str, destination: str, earlier: str | None = None) -> str:
        """Copy a directory, and give its digest. The top of the copy is left private, for the caller to open.

        A small file that is the same in the `earlier` copy is linked to that, which is far quicker than writing.
        """
        digest = hashlib.sha256()
        os.mkdir(destination, 0o700)
        directories = []
        # The directories that `earlier` has too. Behind a symlink, it would offer somebody's live file.
        shared = {""} if earlier else set()
        for entry in trees.walk(source, self.rules):
            if self.stop.is_set():
                raise Abandoned
            copy = f"{destination}/{entry.relative}"
            twin = f"{earlier}/{entry.relative}" if entry.relative.rpartition("/")[0] in shared else None
            if self.rules.incidental(entry.relative):
                with contextlib.suppress(FileNotFoundError):
                    self._entry(entry, copy, twin, lambda _: None)
            else:
                self.manifest[entry.relative] = self._entry(entry, copy, twin, digest.update)
            if entry.kind == "dir":
                directories.append(copy)
                if twin and not os.path.islink(twin):
                    shared.add(entry.relative)
        for directory in directories:
            os.chmod(directory, 0o555)
        self.written.extend([*directories, destination])
        return digest.hexdigest()

    def file(self, source: str, destination: str) -> str:
        """Copy one file, and give its digest."""
        return self._file(Entry("", source, "file"), destination, None, lambda _: None).content

    def _entry(self, entry: Entry, copy: str, twin: str | None, feed: Feed) -> Item:
        if entry.kind == "file":
            return self._file(entry, copy, twin, feed)
        self.room.take(0, f"copying {entry.path}")
        feed(trees.heading(entry))
        if entry.kind == "link":
            os.symlink(entry.link, copy)
        else:
            os.mkdir(copy, 0o700)
        return Item(entry.kind, entry.link)

    def _file(self, entry: Entry, copy: str, twin: str | None, feed: Feed) -> Item:
        digest, rewritten = hashlib.sha256(), ""

        def read(reader: Reader) -> Iterator[bytes]:
            for chunk in reader.chunks():
                feed(chunk)
                digest.update(chunk)
                yield chunk

        with Reader(entry.path) as reader:
            found = reader.stat
            stamp = manifests.trusted_stamp(found)
            executable = self.executable(entry.relative, found.st_mode)
            mode = 0o555 if executable else 0o444
            feed(trees.heading(entry, found.st_size))
            if found.st_size > trees.CHUNK:
                self._write(entry, copy, read(reader), mode, found)
            else:
                original = b"".join(read(reader))
                data = self.rewrite(entry.relative, original)
                if data != original:
                    rewritten = hashlib.sha256(data).hexdigest()
                if not (twin and _linked(twin, copy, data, mode, found.st_mtime_ns)):
                    self._write(entry, copy, [data], mode, found)
        self.written.append(copy)
        return Item("file", digest.hexdigest(), found.st_size, executable, stamp, rewritten)

    def _write(self, entry: Entry, copy: str, chunks: Iterable[bytes], mode: int, source: os.stat_result) -> None:
        what = f"copying {entry.path}"
        if source.st_size > trees.CHUNK:
            self.room.require(source.st_size, what)
        with open(copy, "xb") as file:
            for chunk in chunks:
                if self.stop.is_set():
                    raise Abandoned
                self.room.take(len(chunk), what)
                file.write(chunk)
            file.flush()
            os.fchmod(file.fileno(), mode)
            # Python trusts its compiled files only while the source keeps its time.
            os.utime(file.fileno(), ns=(source.st_atime_ns, source.st_mtime_ns))


def _linked(twin: str, copy: str, data: bytes, mode: int, modified_ns: int) -> bool:
    """Link to the twin if it is the same. The bytes are compared: it may be altered, and npm gives all one time."""
    with contextlib.suppress(OSError, Refusal), Reader(twin) as reader:
        found = reader.stat
        wanted = stat.S_IFREG | mode, os.geteuid(), modified_ns, len(data)
        if (found.st_mode, found.st_uid, found.st_mtime_ns, found.st_size) == wanted and reader.read() == data:
            os.link(twin, copy)
            return True
    return False
