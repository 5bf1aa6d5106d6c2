"""Prepares a runner's workspace: a writable copy of the frozen source, with its inputs, that its user owns."""

import asyncio
import os
import shutil
import stat
import threading

from reconciler.actuate.releases import stoppable
from reconciler.actuate.releases.room import Room
from reconciler.errors import Abandoned
from reconciler.linux import disk
from reconciler.linux.access import User
from reconciler.model.build import BuildPlan


async def prepare(workspace: str, frozen_source: str, build: BuildPlan, runner_name: str, user: User | None) -> None:
    """Make the workspace anew, and the runner's home and cache if they are missing."""
    owner = user if os.geteuid() == 0 else None
    await stoppable.run(lambda stop: _copy_writable(frozen_source, workspace, stop))
    for pinned in build.inputs:
        if pinned.runner == runner_name:
            from reconciler.actuate.releases import downloads  # Few hosts need an HTTP client in memory.

            await downloads.fetch(pinned, workspace)
    if owner:
        await asyncio.to_thread(_give_to, owner, workspace)
    disk.owned_directory(home_of(workspace), owner)
    if cache := build.runners[runner_name].cache:
        disk.owned_directory(cache, owner)


def home_of(workspace: str) -> str:
    """Return the `HOME` of the steps that run in a workspace. It lies beside it."""
    return f"{workspace}.home"


def _copy_writable(source: str, workspace: str, stop: threading.Event) -> None:
    room = Room(os.path.dirname(workspace))

    def copy_file(original: str, copy: str) -> None:
        if stop.is_set():
            raise Abandoned
        room.take(os.path.getsize(original), "copying the source for a build")
        shutil.copyfile(original, copy)
        os.chmod(copy, os.stat(original).st_mode | stat.S_IWUSR)

    disk.remove(workspace)
    shutil.copytree(source, workspace, symlinks=True, copy_function=copy_file)
    for directory, _, _ in os.walk(workspace):
        os.chmod(directory, 0o700 if directory == workspace else 0o755)


def _give_to(owner: User, workspace: str) -> None:
    """Change the owner of all in a workspace. It goes from the bottom up, so the user cannot enter until the end."""
    for parent, directories, names in os.walk(workspace, topdown=False):
        for name in (*directories, *names):
            os.lchown(f"{parent}/{name}", owner.uid, owner.gid)
    os.chown(workspace, owner.uid, owner.gid)
