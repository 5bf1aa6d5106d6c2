"""Where a home was when its loop last ran. A copy of it finds there that it is a copy."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass

from reconciler.home import Home
from reconciler.linux import disk


@dataclass(frozen=True)
class Origin:
    """The paths of a home and of its bindings."""

    path: str
    bindings: str


def read(home: Home) -> Origin | None:
    """Return the home's origin, or None if its file is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError), open(home.origin, "rb") as file:
        return Origin(**json.load(file))
    return None


def write(home: Home, origin: Origin) -> None:
    """Store the home's origin, unless that is so already."""
    if read(home) != origin:
        disk.write(home.origin, json.dumps(asdict(origin)).encode(), 0o600, durable=True)


def is_another_home(path: str, home: Home) -> bool:
    """Whether a home other than this one is at the path. After a move, there is none."""
    return os.path.isdir(Home(path).targets) and not os.path.samefile(path, home.path)
