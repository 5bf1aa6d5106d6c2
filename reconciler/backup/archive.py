"""The backup file: a plain tar, which any `tar` can open.

    home/...        the home's own files
    bindings/...    the bindings
    outside/...     files elsewhere on the host, and those that a binding names, each under its absolute path
    parents/...     the directories above those, for their modes and owners
    backup.json     the `Contents`. It comes last, so a file that was cut short has none

A path may be in it more than once, as data is first copied while its app runs. The last copy counts.
`writing` makes such a file, and `reading` opens one.
"""

import json
import tarfile
from dataclasses import asdict, dataclass, field
from typing import Literal

VERSION = 2
"""An older program refuses a higher one. From 2 on each record says its own version, and `migrations` reads any."""
CONTENTS = "backup.json"
HOME, BINDINGS, OUTSIDE, PARENTS = "home", "bindings", "outside", "parents"
RECORDS, STORE = f"{HOME}/records", f"{HOME}/store.sqlite"
CHUNK = 1024 * 1024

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
    """What a restore has to know beyond the members themselves."""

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

    def as_json(self) -> bytes:
        """Encode it without the store's codec, which refuses the names of files that are not UTF-8."""
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "Contents":
        fields = json.loads(data)
        fields["outside"] = tuple(Outside(**outside) for outside in fields["outside"])
        return cls(**fields)
