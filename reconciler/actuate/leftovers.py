"""Removes what no record looks after any more: a gateway that nobody knows of, or all of a deleted target."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from reconciler.actuate import disk, spawn
from reconciler.actuate.accounts import Register
from reconciler.actuate.workloads import reservations
from reconciler.home import Home
from reconciler.model.record import Record
from reconciler.observed import writers
from reconciler.observed.exits import Exits
from reconciler.observed.gateways import Gateway

STOP_SECONDS = 5.0


async def stop_gateways(home: Home, exits: Exits) -> None:
    """Stop every gateway that is left once all known routes are withdrawn, as after the loss of a record."""
    for key in os.listdir(home.gateways) if os.path.isdir(home.gateways) else []:
        gateway = Gateway(f"{home.gateways}/{key}")
        if master := gateway.live_master():
            spawn.send(master, signal.SIGTERM)
            await exits.wait(master, STOP_SECONDS)
            disk.remove(gateway.path)


def purge(home: Home, record: Record) -> str:
    """Delete a stopped target's state, releases and logs, and say what was done."""
    name, kept = record.name, []
    for directory in dict.fromkeys(map(os.path.realpath, (*record.state_roots, f"{home.target(name)}/state"))):
        if directory.startswith(f"{os.path.realpath(home.target(name))}/") or not os.path.isdir(directory):
            continue
        if writers.belongs_to(home, name, directory):
            _remove_state(directory)
        else:
            kept.append(directory)
    for release, workload in record.releases.items():
        disk.remove(home.release(name, workload, release))
    for path in (home.builds(name), home.target(name)):
        disk.remove(path)
    left = "".join(f"\n{directory} is left, as something else may have used it since" for directory in kept)
    return f"{name} is purged{left}"


def forget_homes(directory: Path) -> None:
    """Free the uids and the reserved ports of every home that is, or was, under a directory that is thrown away."""
    directory = directory.resolve()
    for reserved, home in reservations.directories().items():
        if Path(home).is_relative_to(directory):
            shutil.rmtree(reserved, ignore_errors=True)
    uids = [uid for uid, claim in Register().claims().items() if Path(claim.home).is_relative_to(directory)]
    if uids and os.geteuid() == 0:
        with Register.locked() as register:
            register.remove(uids)


def _remove_state(directory: str) -> None:
    """Remove its contents first, as the directory itself may be a mount point."""
    for entry in set(os.listdir(directory)) - {"lost+found"}:
        disk.remove(f"{directory}/{entry}")
    with contextlib.suppress(OSError):
        os.rmdir(directory)
    disk.remove(writers.file_beside(directory))
