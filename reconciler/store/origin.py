"""Where a home was when its loop last ran. A copy of it finds there that it is a copy."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass

from reconciler.home import Home


@dataclass(frozen=True)
class Origin:
    path: str
    bindings: str

    def as_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def read(home: Home) -> Origin | None:
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError), open(home.origin, "rb") as file:
        return Origin(**json.load(file))
    return None


def is_another_home(path: str, home: Home) -> bool:
    """Whether a home other than this one is at the path. After a move, there is none."""
    return os.path.isdir(Home(path).targets) and not os.path.samefile(path, home.path)
