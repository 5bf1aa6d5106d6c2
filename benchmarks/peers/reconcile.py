"""The reconciler, with its defaults, in its plain and its signed class."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import tomli_w

from benchmarks import peers, tools


class Plain(peers.Router):
    name = "reconcile"
    does = "launches the C app, checks its health and who owns its socket, then routes it"

    def start(self, names: Sequence[str]) -> None:
        for name in names:
            self.drop(self.prepare(name, 0))
        self.spawn(*self._command())

    def describe(self, name: str, version: int) -> str:
        run = self.program(name) | {"environment": {"VERSION": str(version)}}
        route = {"stable_endpoint": f"http://127.0.0.1:{self.port}", "hosts": [self.endpoint(name).host]}
        return tomli_w.dumps({"run": run, "route": route})

    def program(self, name: str) -> dict[str, Any]:
        return {"command": [tools.tiny_app()], "health_path": "/"}

    def close(self) -> None:
        super().close()
        if self.children:
            subprocess.run([*self._command(), "down", "--all"], stdout=subprocess.DEVNULL, check=True)

    def _command(self) -> list[str]:
        # With uids of their own, the apps might be unable to read the checkout.
        user = ["--run-as", "root"] if os.geteuid() == 0 else []
        places = ["--home", str(self.directory / "home"), "--bindings", str(self.watched)]
        return [sys.executable, "-m", "reconciler", *places, *user]


class Signed(Plain):
    name = "reconcile, signed"
    does = "the same with a signed challenge, but of a Python app, whose start is included"

    def program(self, name: str) -> dict[str, Any]:
        if name.startswith(peers.BYSTANDER):
            return super().program(name)
        return {"command": [sys.executable, str(tools.APPS / "signed.py")]}
