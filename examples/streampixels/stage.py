"""StreamPixels on the real reconciler, in a temporary home, with clients that count what they see."""

import contextlib
import http.client
import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from reconciler import control
from reconciler.actuate import leftovers
from reconciler.home import Home
from reconciler.observed import nginx_program

EXAMPLE = Path(__file__).resolve().parent
TARGETS = ("odin", "service", "web")
CHALLENGE_SECONDS = 0.5
PATIENCE_SECONDS = 120
PAINTERS = 4
SIDE = 32


class Stage:
    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="streampixels-"))
        self.home, self.bindings = self.directory / "home", self.directory / "bindings"
        self.log, self.fault = self.directory / "reconcile.log", self.directory / "fault"
        self.command = [sys.executable, "-m", "reconciler", "--home", str(self.home), "--bindings", str(self.bindings)]
        self.loop: subprocess.Popen[bytes] | None = None
        self.ports = dict(zip(TARGETS, _free_ports(len(TARGETS)), strict=True))
        self._releases = dict.fromkeys(TARGETS, 0)
        self._workers_seen: dict[str, set[int]] = {name: set() for name in TARGETS}

    def start(self) -> None:
        self.bindings.mkdir()
        self.home.mkdir()
        shutil.copy(EXAMPLE / "settings.toml", self.home)
        if os.geteuid() == 0:
            print("Passing --run-as root: with uids of their own, the apps might be unable to read this checkout.\n")
            self.command += ["--run-as", "root"]
        # The apps find `reconciler.runtime` through `python3`.
        environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])}
        # In a session of its own, so that it outlives `--keep` and Ctrl-C reaches only the demo.
        with self.log.open("wb") as log:
            self.loop = subprocess.Popen(
                self.command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def bind(self, name: str, **tables: object) -> None:
        """Write the example's binding, as the target's next release."""
        self._releases[name] += 1
        binding = tomllib.loads((EXAMPLE / "bindings" / f"{name}.toml").read_text())
        binding["source"]["directory"] = str((EXAMPLE / "bindings" / binding["source"]["directory"]).resolve())
        route = binding["route"]
        route["stable_endpoint"] = f"{route['stable_endpoint'].rpartition(':')[0]}:{self.ports[name]}"
        if name != "odin":
            binding["workload"]["environment"]["RELEASE"] = str(self._releases[name])
        if name == "web":
            binding["workload"]["environment"]["FAULT_FILE"] = str(self.fault)
        draft = self.bindings / ".draft"
        draft.write_text(tomli_w.dumps(binding | {"supervision": {"challenge_seconds": CHALLENGE_SECONDS}} | tables))
        draft.rename(self.bindings / f"{name}.toml")

    def deploy(self, name: str) -> None:
        before = self.status(name)["release"]
        self.bind(name)
        self.wait(name, "serving", lambda target: target["release"] != before)

    def kill(self, name: str, then: str = "serving") -> None:
        pid = self.status(name)["pid"]
        os.kill(pid, signal.SIGKILL)
        self.wait(name, then, lambda target: target["pid"] != pid)

    def run(self, *arguments: str) -> None:
        subprocess.run([*self.command, *arguments], stdout=subprocess.DEVNULL, check=True, process_group=0)

    def status(self, name: str) -> Any:
        return self.wait(name, None)

    def wait(self, name: str, state: str | None, check: Callable[[Any], object] = bool) -> Any:
        """Gives what `reconcile status --json` says of the target."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and self.loop and self.loop.poll() is None:
            self.reloads()
            target = (control.status(Home(str(self.home))) or {}).get("targets", {}).get(name)
            if target and state in (None, target["state"]) and check(target):
                return target
            time.sleep(0.05)
        sys.exit(f"demo: {name} did not get to where it should. The reconciler said:\n{self.log.read_text()}")

    def workers(self, name: str) -> set[int]:
        return {pid for master in self._masters(name) for pid in nginx_program.accepting(master)}

    def reloads(self) -> int:
        """Each reload replaces all the workers of one nginx, so their pids give the count."""
        count = 0
        for name, seen in self._workers_seen.items():
            seen |= (workers := self.workers(name))
            count += math.ceil(len(seen) / len(workers)) - 1 if workers else 0
        return count

    def restarts(self) -> int:
        return sum(self.status(name)["restarts"] for name in TARGETS)

    @contextlib.contextmanager
    def frozen_route(self, name: str) -> Iterator[None]:
        """Its nginx lives, and passes nothing on."""
        workers = self.workers(name)
        try:
            for pid in workers:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in workers:
                os.kill(pid, signal.SIGCONT)

    def remove(self) -> None:
        if self.loop:
            # The loop goes first, as one that was still starting would undo the `down`.
            self.loop.terminate()
            self.loop.wait()
        if (self.home / "targets").exists():
            self.run("down", "--all")
        subprocess.run(["chmod", "-R", "u+w", self.directory], check=True)  # Releases are read-only.
        shutil.rmtree(self.directory)
        leftovers.forget_homes(self.directory)

    def _masters(self, name: str) -> list[int]:
        files = self.home.glob(f"gateways/*-{self.ports[name]}/run/nginx.pid")
        return [int(pid) for file in files if (pid := file.read_text().strip()) and os.path.exists(f"/proc/{pid}")]


class Painters:
    """Keep-alive clients that paint a border through `web`, and never retry."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._strokes = [_border(number) for number in range(PAINTERS)]
        self._allowed: dict[int, set[int]] = {}
        """For each pixel, its last acknowledged colour and any tried since."""

    @contextlib.contextmanager
    def painting(self) -> Iterator[list[bool]]:
        """Gives whether each request was served."""
        outcomes: list[bool] = []
        stop = threading.Event()
        clients = [
            threading.Thread(target=self._paint, args=(each, stop, outcomes), daemon=True) for each in self._strokes
        ]
        try:
            for each in clients:
                each.start()
            yield outcomes
        finally:
            stop.set()
        for each in clients:
            each.join()

    def lost(self) -> int:
        with self._connect() as connection:
            connection.request("GET", "/canvas")
            pixels = json.load(connection.getresponse())["pixels"]
        return sum(int(pixels[at]) not in colours for at, colours in self._allowed.items())

    def _paint(self, strokes: Iterator[tuple[int, int]], stop: threading.Event, outcomes: list[bool]) -> None:
        with self._connect() as connection:
            for at, colour in strokes:
                try:
                    connection.request("POST", "/pixels", json.dumps([[at, colour]]).encode())
                    response = connection.getresponse()
                    served = bool(response.read()) and response.status == 200
                except (OSError, http.client.HTTPException):
                    served = False
                    connection.close()
                outcomes.append(served)
                if served:
                    self._allowed[at] = {colour}
                elif at in self._allowed:
                    self._allowed[at].add(colour)
                if stop.wait(0.04):
                    return

    def _connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60))


def _border(edge: int) -> Iterator[tuple[int, int]]:
    """Along one edge of the canvas for ever, in the next colour on each lap."""
    start, stride = ((0, 1), (SIDE - 1, SIDE), (SIDE * SIDE - 1, -1), (SIDE * (SIDE - 1), -SIDE))[edge]
    for colour in itertools.cycle(range(2, 8)):
        yield from ((start + step * stride, colour) for step in range(SIDE - 1))


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
