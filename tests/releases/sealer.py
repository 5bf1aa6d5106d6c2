"""Seals a directory as the loop would, with no loop."""

import asyncio
import os
import secrets
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from reconciler.actuate.releases import Releases
from reconciler.actuate.users import Users
from reconciler.home import Home
from reconciler.linux.exits import Exits
from reconciler.model import actions
from reconciler.model.record import Release
from reconciler.model.target import Identity, Target, Workload
from reconciler.observed.releases import comparing, live_code, places

NPM_TIME = 499162500
OLD_SEAL = """
import sys, threading
from dataclasses import replace
from reconciler.actuate.releases import local
from reconciler.home import Home
home, binding, source, release = sys.argv[1:]
copier = local.copier(Home(home), binding, source, threading.Event())
print(replace(copier, rewrite=local.relocation(source, release)).tree(source, release))
"""


class Sealer:
    def __init__(self, directory):
        self.directory, self.source = directory, directory / "source"
        self.home = Home(str(directory / "home"))
        self.source.mkdir()
        os.mkdir(self.home.path)
        self.target = Target(
            "web",
            str(directory / "bindings/web.toml"),
            "sha256-binding",
            "{}",
            ("true",),
            "worker",
            Identity("web", "web.health"),
            directory=str(self.source),
        )

    def write(self, name, text, mode=0o644):
        """In place, and with the one time that npm gives every file."""
        path = self.source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        os.utime(path, (NPM_TIME, NPM_TIME))
        return path

    def bind(self, *command, workload=None, **keys):
        self.target = replace(self.target, command=tuple(map(str, command)), workload=workload or Workload(), **keys)

    def perform(self, work):
        async def run():
            return await work(Releases(self.home, Users(self.home, None), Exits(), builds=1, engine=None))

        return asyncio.run(run())

    def seal(self, like=None):
        live_code.require_own_code(self.home, self.target)  # As the preflight does.
        directory_id = new_id()
        action = actions.Seal(directory_id, self.target, like, reason="")
        return Release(new_id(), self.target, directory_id, self.perform(lambda releases: releases.seal(action)))

    def seal_with(self, package):
        """Seals with the code of the first version, which wrote no manifest."""
        directory_id = new_id()
        path = self.home.release("web", self.target.workload, directory_id)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        command = [sys.executable, "-c", OLD_SEAL, self.home.path, self.target.file, self.target.directory, path]
        digest = subprocess.check_output(command, cwd=package, text=True).strip()
        return Release(new_id(), self.target, directory_id, f"sha256-{digest}")

    def prune(self, release):
        action = actions.Prune(release.directory_id, release.target.workload, reason="")
        self.perform(lambda releases: releases.prune("web", action))

    def path(self, release):
        return Path(places.release_path(self.home, release))

    def changed(self, release):
        return comparing.changed_files(self.home, self.target, release)

    def alteration(self, release):
        return comparing.alteration(self.home, release)


def new_id():
    return f"sha256-{secrets.token_hex(32)}"


def sh(script, directory):
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, text=True)
