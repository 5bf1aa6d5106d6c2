"""Runs an earlier commit of the project on a test's host."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from reconciler import control
from reconciler.home import Home
from tests.support.host import PYTHON, eventually
from tests.support.interpreter import CHECKOUT

FIRST_RELEASE = "fd515ac"
LAST_OF_VERSION_1 = "721fb9e"
"""It stores more fields than the first release, and also record files and backups."""
HERE = Path(__file__).parent
QUICK = {"command": [PYTHON, "-IS", "quick_app.py"], "health_path": "/"}
PATIENT = {"starting_seconds": 600, "warming_seconds": 600, "fencing_seconds": 600, "routing_seconds": 600}
"""Deadlines that do not pass while the other targets are brought to their states."""


@contextlib.contextmanager
def running(commit, host):
    """Within the block, the host's commands are that commit's."""
    code = host.directory / commit
    if not code.exists():
        archived = subprocess.run(["git", "-C", CHECKOUT, "archive", commit, "reconciler"], capture_output=True)
        if archived.returncode:
            pytest.skip(f"this checkout lacks the commit {commit}")
        code.mkdir()
        subprocess.run(["tar", "-x", "-C", code], input=archived.stdout, check=True)
    host.environment["PYTHONPATH"] = str(code)
    try:
        yield
    finally:
        del host.environment["PYTHONPATH"]


class Loop:
    """`older_loop.py`, as the loop of a host that is `running` an earlier commit."""

    def __init__(self, host):
        self.host = host
        shutil.copy(HERE / "quick_app.py", host.source)
        self._link, theirs = socket.socketpair()
        self._link.settimeout(60)
        self._answers = self._link.makefile()
        host.program = (PYTHON, "-P", str(HERE / "older_loop.py"))
        command = host.command(theirs.fileno())
        del host.program
        with theirs, (host.directory / "loop.log").open("ab") as log:
            options = {"env": host.environment, "cwd": host.directory, "stdout": log, "stderr": log}
            host.loop = subprocess.Popen(command, pass_fds=[theirs.fileno()], **options)
        eventually(lambda: control.status(Home(str(host.home))), explain=host.log)

    def order(self, **order):
        self._link.sendall(json.dumps(order).encode() + b"\n")
        self.await_answer(order)

    def await_answer(self, what):
        with contextlib.suppress(TimeoutError):
            if self._answers.readline():
                return
        raise AssertionError(f"no answer to {what}\n{self.host.log()}")

    def crash(self):
        self.host.stop(signal.SIGKILL)
        self._answers.close()
        self._link.close()


class App:
    """One target of the older loop. Conditions are Python expressions over that version's `record`."""

    def __init__(self, loop, name):
        self.name, self._loop, self._host = name, loop, loop.host
        self.signed = self.stateful = False
        self.scheme = "http"
        self.tables = {}

    def bind(self, version, mode=""):
        run = {"stateful": self.stateful} | ({} if self.signed else QUICK)
        route = {"stable_endpoint": f"{self.scheme}://127.0.0.1:{self._host.port(self.name)}"}
        self._host.bind(self.name, version, mode=mode, run=run, route=route, deadlines=PATIENT, **self.tables)

    def deploy(self, *versions):
        for version in versions:
            with self.until(serves(version)):
                self.bind(version)

    def unbind(self):
        (self._host.bindings / f"{self.name}.toml").unlink()

    def ask(self, verb, *, wake=True, **fields):
        self._loop.order(target=self.name, request={"verb": verb, **fields}, wake=wake)

    def switch(self, name):
        (self._host.switches / f"{self.name}.{name}").touch()

    def kill(self):
        os.kill(self._host.target(self.name)["pid"], signal.SIGKILL)

    @contextlib.contextmanager
    def until(self, condition, *, freeze=False):
        """Do the block, and then wait until a record has been stored of which the condition is true."""
        self._loop.order(target=self.name, until=condition, freeze=freeze)
        yield
        self._loop.await_answer(f"{self.name}: {condition}")

    def frozen_at(self, condition):
        return self.until(condition, freeze=True)


def serves(version):
    """The condition that this version serves, and nothing else goes on."""
    admitted = "dict(record.admitted.plan.target.environment)['VERSION']"
    return f"record.running and {admitted} == '{version}' and not (record.deploy or record.retiring)"
