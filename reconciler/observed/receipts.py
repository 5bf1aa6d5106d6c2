"""The launches that the disk knows of, whatever the store says. Each has a receipt from before its program ran."""

import contextlib
import os
from collections.abc import Iterable

from reconciler import migrations
from reconciler.home import Home
from reconciler.linux import files
from reconciler.migrations.step import Kind
from reconciler.model import codec
from reconciler.model.record import Launch

FILE = "launch.json"


def of_target(home: Home, name: str, *, besides: Iterable[Launch] = ()) -> list[Launch]:
    """Every launch that has been started and not yet stopped, the oldest first."""
    directory, known = home.launches(name), {home.launch(name, launch) for launch in besides}
    paths = {f"{directory}/{entry}" for entry in os.listdir(directory)} if os.path.isdir(directory) else set()
    launches = [launch for path in paths - known if (launch := read(path))]
    return sorted(launches, key=lambda launch: launch.serial)


def read(directory: str) -> Launch | None:
    """The launch that has this directory, whichever version started it. None if it has no readable receipt."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return codec.loads(Launch, migrations.upgrade_marked(Kind.RECEIPT, files.read(f"{directory}/{FILE}")))
    return None


def encode(launch: Launch) -> bytes:
    """The content of a launch's receipt."""
    return migrations.mark(codec.dumps(launch))
