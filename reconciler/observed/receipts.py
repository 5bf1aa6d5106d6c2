"""The launches that the disk knows of, whatever the store says. Each has a receipt from before its program ran."""

import contextlib
import os

from reconciler.home import Home
from reconciler.model import codec
from reconciler.model.record import Launch
from reconciler.observed import files

FILE = "launch.json"


def of_target(home: Home, name: str) -> list[Launch]:
    """Every launch that has been started and not yet stopped, the oldest first."""
    directory = home.launches(name)
    entries = os.listdir(directory) if os.path.isdir(directory) else []
    launches = [launch for entry in entries if (launch := read(f"{directory}/{entry}"))]
    return sorted(launches, key=lambda launch: launch.serial)


def read(directory: str) -> Launch | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return codec.loads(Launch, files.read(f"{directory}/{FILE}"))
    return None
