"""The reconciler, with its defaults, in its plain and its signed class."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import tomli_w

from benchmarks import peers, tools
from reconciler.home import Home
from reconciler.loop import control
from reconciler.observed import processes
from reconciler.observed.gateways import Gateway


class Plain(peers.Router):
    name = "reconcile"

    def start(self, names: Sequence[str]) -> None:
        self.populate(names)
        self.spawn(*self.command())

    def own_processes(self) -> list[int]:
        masters = filter(None, (Gateway(str(each)).master() for each in self.directory.glob("home/gateways/*")))
        return [self.children[-1].pid, *(pid for master in masters for pid in processes.descendants(master.pid))]

    def status(self) -> dict[str, Any]:
        return control.call(Home(str(self.directory / "home")), control.REPORT) or {"targets": {}}

    def describe(self, name: str, version: int) -> str:
        run = self.program(name) | {"environment": {"VERSION": str(version)}}
        route = {"stable_endpoint": f"http://127.0.0.1:{self.port}", "hosts": [self.endpoint(name).host]}
        return tomli_w.dumps({"run": run, "route": route})

    def program(self, name: str) -> dict[str, Any]:
        return {"command": [tools.tiny_app()], "health_path": "/"}

    def close(self) -> None:
        super().close()
        if self.children:
            subprocess.run([*self.command(), "down", "--all"], stdout=subprocess.DEVNULL, check=True)

    def command(self) -> list[str]:
        # With uids of their own, the apps might be unable to read the checkout.
        user = ["--run-as", "root"] if os.geteuid() == 0 else []
        places = ["--home", str(self.directory / "home"), "--bindings", str(self.watched)]
        return [sys.executable, "-m", "reconciler", *places, *user]


class Signed(Plain):
    """Its app is in Python, so its times include an interpreter's start, which no peer's do."""

    name = "reconcile, signed"

    def program(self, name: str) -> dict[str, Any]:
        if name.startswith(peers.BYSTANDER):
            return super().program(name)
        return {"command": [sys.executable, str(tools.APPS / "signed.py")]}
