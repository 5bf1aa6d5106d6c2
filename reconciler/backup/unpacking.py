"""Writes a backup's members to the disk, with the owners that they have on this machine."""

import contextlib
import functools
import grp
import io
import os
import pwd
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO

from reconciler.backup import archive
from reconciler.backup.archive import Member
from reconciler.backup.reading import Reader
from reconciler.linux.paths import is_within
from reconciler.observed.releases import without_manifest

SEALED_FILE = re.compile(r"(?P<target>home/targets/[^/]+)/releases/(?P<release>[^/]+)/(?P<file>.+)")
ZEROS = bytes(archive.CHUNK)


@dataclass
class Unpacker:
    """Unpacks one backup for one new home."""

    reader: Reader
    ids: Mapping[int, int]
    """For each uid that the old home gave out, the one that the new home has for the same role."""
    home: str
    reserve: Callable[[str, int], None]
    """Is told where each tree goes and its size, and may refuse."""
    _written: dict[str, str] = field(default_factory=dict)
    """Where each member is that others are hard links to."""

    def unpack(self, members: list[Member], name: str, top: str, *, app: int | None = None) -> None:
        """Write the members, which lie under `name`, at `top`. `app` gets those that the old reconciler owned."""
        paths = {member: top + member.name.removeprefix(name) for member in members}
        self.reserve(top, sum(member.size for member in members))
        # Links come last, so that nothing is ever written through one.
        for member in sorted(members, key=Member.issym):
            path = paths[member]
            if member.isdir():
                os.makedirs(path, 0o700, exist_ok=True)
            elif member.issym():
                os.symlink(self._link_text(member.linkname), path)
            else:
                self._write_file(member, path)
        for member, path in reversed(paths.items()):
            self.set_attributes(member, path, app)

    def moved(self, old: str, new: str) -> None:
        """Take note that what was written at `old` is now at `new`."""
        for name, path in self._written.items():
            if is_within(path, old):
                self._written[name] = new + path.removeprefix(old)

    def set_attributes(self, member: Member, path: str, app: int | None = None) -> None:
        """Give the path the member's owner, mode and time."""
        if os.geteuid() == 0:
            os.lchown(path, *self._owner(member, app))
        if not member.issym():
            os.chmod(path, member.mode)
        os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)

    def _write_file(self, member: Member, path: str) -> None:
        if member.islnk():
            with contextlib.suppress(KeyError, OSError):  # The first may lie on another file system, or be left out.
                os.link(self._written[member.linkname], path)
                return
        source = self._content(member)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            while chunk := source.read(archive.CHUNK):
                if chunk == ZEROS:  # A sparse file stays so.
                    file.truncate(file.seek(len(chunk), os.SEEK_CUR))
                else:
                    file.write(chunk)
        if member.name in self.reader.linked:
            self._written[member.name] = path

    def _content(self, member: Member) -> IO[bytes]:
        """Return what the file is to hold.

        A release with no manifest was sealed with its own absolute path in its virtual environment's scripts,
        so there the old home is replaced by the new.
        """
        sealed = SEALED_FILE.fullmatch(member.name)
        if not (sealed and without_manifest.VENV_FILE.fullmatch(sealed["file"])):
            return self.reader.open(member)
        data, manifest = self.reader.read(member), f"{sealed['target']}/manifests/{sealed['release']}"
        if manifest not in self.reader.members and b"\0" not in data:
            data = data.replace(os.fsencode(f"{self.reader.contents.home}/"), os.fsencode(f"{self.home}/"))
        return io.BytesIO(data)

    def _link_text(self, text: str) -> str:
        """Return a symlink's new text. One into the home moves with it, unless its end comes back where it was."""
        old, outside = self.reader.contents.home, self.reader.contents.outside
        if text.startswith(f"{old}/") and not any(is_within(text, place.path) for place in outside):
            return self.home + text.removeprefix(old)
        return text

    def _owner(self, member: Member, app: int | None) -> tuple[int, int]:
        """The uid and gid that the member gets on this machine."""
        if member.uid == self.reader.contents.owner != 0:  # Without root, the reconciler and its apps were one user.
            return app or 0, app or 0
        uid, gid = _local_ids(member.uname, member.gname, member.uid, member.gid)
        return self.ids.get(member.uid, uid), self.ids.get(member.gid, gid)


@functools.cache
def _local_ids(user: str, group: str, uid: int, gid: int) -> tuple[int, int]:
    """The ids that this machine has for these names, or else those that they had."""
    with contextlib.suppress(KeyError):
        uid = pwd.getpwnam(user).pw_uid
    with contextlib.suppress(KeyError):
        gid = grp.getgrnam(group).gr_gid
    return uid, gid
