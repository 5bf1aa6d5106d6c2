"""The launches that the disk knows of, whatever the store says. Each has a receipt from before its program ran."""

import contextlib
from collections.abc import Iterable

from reconciler import migrations
from reconciler.home import Home
from reconciler.linux import files
from reconciler.migrations.step import Kind
from reconciler.model import codec
from reconciler.model.record import Launch

FILE = "launch.json"


def of_target(home: Home, name: str, *, besides: Iterable[Launch] = ()) -> list[Launch]:
    """Every launch that has been started and not yet stopped, the oldest first. Those `besides` are not read."""
    known = {home.launch(name, launch) for launch in besides}
    on_disk = {f"{home.launches(name)}/{entry}" for entry in files.entries(home.launches(name))}
    launches = [launch for directory in on_disk - known if (launch := read(directory))]
    return sorted(launches, key=lambda launch: launch.serial)


def read(directory: str) -> Launch | None:
    """The launch that has this directory, whichever version started it. None if it has no readable receipt."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return codec.loads(Launch, migrations.upgrade_marked(Kind.RECEIPT, files.read(f"{directory}/{FILE}")))
    return None


def encode(launch: Launch) -> bytes:
    """The content of a launch's receipt."""
    return migrations.mark(codec.dumps(launch))
