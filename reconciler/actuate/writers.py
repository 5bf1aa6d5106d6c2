"""Takes a state directory for a launch: its lock, and its writer file. `observed.writers` describes both."""

import fcntl
import os

from reconciler.drivers import Drivers
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import disk
from reconciler.model import codec
from reconciler.model.record import Launch, Release
from reconciler.model.target import Target
from reconciler.observed import writers


def lock(home: Home, target: Target) -> int:
    """Lock the state directory, unless another target uses it. The lock lasts while the returned descriptor is open."""
    directory, own = home.state(target), writers.own_byte(home, target.name)
    with writers.opened(directory) as descriptor:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, writers.FLOCK.pack(fcntl.F_RDLCK, 0, own, 1, 0))
        if writers.is_in_use(descriptor, writers.last_writer(home, target.name, directory), own):
            raise Refusal(f"another target is using {directory}; take that down, or give each its own `state_root`")
        return os.dup(descriptor)


def record(home: Home, drivers: Drivers, release: Release, launch: Launch) -> None:
    """Name the launch as the last writer. It must be on the disk before the launch can write."""
    target = release.target
    writer = writers.WriterFile(
        target=target.name,
        launch=launch.id,
        release=release.id,
        generation=target.state.generation if target.state and target.state.declared else None,
        owner=writers.own_byte(home, target.name),
        inode=os.stat(home.state(target)).st_ino,
        process=drivers.of(launch).main_process(launch),
    )
    held = lock(home, target)
    try:
        disk.write(writers.writer_file(home, target.name, home.state(target)), codec.dumps(writer), durable=True)
    finally:
        os.close(held)
