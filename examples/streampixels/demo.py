"""Run the real reconciler on StreamPixels in a temporary home, and count what its clients see."""

import argparse
import contextlib
import http.client
import json
import math
import os
import shlex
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
from typing import Any, NamedTuple

import tomli_w

from reconciler.observed import nginx

EXAMPLE = Path(__file__).resolve().parent
BLANK_CANVAS = b"0" * 24 * 24
CLIENTS = 4
REDEPLOYS = 5
PATIENCE_SECONDS = 60
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage:
    """A copy of the example, a home, and the loop that runs on them."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="streampixels-"))
        self.home, self.log = self.directory / "home", self.directory / "reconcile.log"
        self.binding = self.directory / "bindings" / "web.toml"
        self.command = [sys.executable, "-m", "reconciler", "--home", str(self.home)]
        self.command += ["--bindings", str(self.binding.parent)]
        self.loop: subprocess.Popen[bytes] | None = None
        self.workers_seen: set[int] = set()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def start(self) -> None:
        shutil.copytree(EXAMPLE / "web", self.directory / "web")
        self.binding.parent.mkdir()
        if os.geteuid() == 0:
            print("Passing --run-as root: with a uid of its own, the app might be unable to read this checkout.\n")
            self.command += ["--run-as", "root"]
        # In a session of its own, so that it outlives `--keep` and Ctrl-C reaches only the demo.
        with self.log.open("wb") as log:
            self.loop = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def deploy(self, release: int) -> None:
        binding = tomllib.loads((EXAMPLE / "bindings" / "web.toml").read_text())
        binding["run"]["command"][0] = sys.executable
        binding["run"]["environment"]["RELEASE"] = str(release)
        binding["route"]["stable_endpoint"] = f"http://127.0.0.1:{self.port}"
        draft = self.binding.with_name(".draft")
        draft.write_text(tomli_w.dumps(binding))
        draft.rename(self.binding)
        self.wait(f"release {release}", lambda about: about["release"] == str(release))

    def about(self) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", "/about")
            return json.load(connection.getresponse())

    def status(self) -> Any:
        return json.loads(subprocess.check_output([*self.command, "status", "--json"]))["targets"]["web"]

    def wait(self, what: str, answers: Callable[[Any], bool]) -> None:
        """Until the route gives the wanted answer and the reconciler has committed that launch."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and self.loop and self.loop.poll() is None:
            self.workers()
            with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
                if answers(self.about()) and self.status()["state"] == "serving":
                    return
            time.sleep(0.02)
        sys.exit(f"demo: {what} did not start serving. The reconciler said:\n{self.log.read_text()}")

    def workers(self) -> set[int]:
        masters = (file.read_text() for file in self.home.glob("gateways/*/run/nginx.pid"))
        workers = {pid for master in masters if master for pid in nginx.accepting(int(master))}
        self.workers_seen |= workers
        return workers

    def reloads(self) -> int:
        """Each reload replaces all of nginx's workers, so their pids give the count."""
        at_once = len(self.workers())
        return math.ceil(len(self.workers_seen) / at_once) - 1

    def remove(self) -> None:
        for number in ENDINGS:
            signal.signal(number, signal.SIG_IGN)
        if self.loop:
            # The loop goes first, as one that was still starting would undo the `down`.
            self.loop.terminate()
            self.loop.wait()
        if (self.home / "targets").exists():
            subprocess.run([*self.command, "down", "--all"], stdout=subprocess.DEVNULL, check=True, process_group=0)
        subprocess.run(["chmod", "-R", "u+w", self.directory], check=True)  # Releases are read-only.
        shutil.rmtree(self.directory)


@contextlib.contextmanager
def load(port: int) -> Iterator[list[bool]]:
    """Whether each request was served, for keep-alive clients that POST and never retry."""
    outcomes: list[bool] = []
    stop = threading.Event()

    def client() -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            while not stop.wait(0.005):
                try:
                    connection.request("POST", "/picture", BLANK_CANVAS)
                    response = connection.getresponse()
                    outcomes.append(response.read().endswith(b"</svg>") and response.status == 200)
                except (OSError, http.client.HTTPException):
                    outcomes.append(False)
                    connection.close()

    clients = [threading.Thread(target=client, daemon=True) for _ in range(CLIENTS)]
    for each in clients:
        each.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for each in clients:
            each.join()


def hold(stage: Stage) -> None:
    time.sleep(1)


def redeploy(stage: Stage) -> None:
    for release in range(2, 2 + REDEPLOYS):
        stage.deploy(release)


def kill(stage: Stage) -> None:
    pid = stage.status()["pid"]
    os.kill(pid, signal.SIGKILL)
    stage.wait("the restarted app", lambda about: about["pid"] != pid)


class Step(NamedTuple):
    name: str
    story: str
    action: Callable[[Stage], None]
    loses_requests: bool = False


STEPS = (
    Step("deploy", "dropped web.toml; sealed, proven, routed", hold),
    Step("redeploy", f"edited it {REDEPLOYS} times, under load", redeploy),
    Step("kill", "kill -9; requests fail until the restart", kill, loses_requests=True),
    Step("recover", "the same release, in a new process", hold),
)


def play(stage: Stage) -> bool:
    """Whether nginx was never reloaded, and no request failed while the app lived."""
    print(f"{CLIENTS} keep-alive clients POST through nginx, and never retry. Reloads are read from its worker pids.\n")
    row = "{:<10}{:>7}{:>8}{:>9}   {}".format
    print(row("step", "served", "failed", "reloads", "what happened"), flush=True)
    stage.deploy(1)
    reloads, clean = 0, True
    for step in STEPS:
        with load(stage.port) as outcomes:
            step.action(stage)
        before, reloads = reloads, stage.reloads()
        print(row(step.name, outcomes.count(True), outcomes.count(False), reloads - before, step.story), flush=True)
        clean &= step.loses_requests or all(outcomes)
    return clean and reloads == 0


def explain(stage: Stage) -> None:
    reconcile = shlex.join([str(Path(sys.executable).with_name("reconcile")), "--home", str(stage.home)])
    directory = shlex.quote(str(stage.directory))
    print(f"""
Still running at http://127.0.0.1:{stage.port}
  redeploy  change RELEASE in {stage.binding}
  look      {reconcile} status
  follow    tail -f {shlex.quote(str(stage.log))}
  stop      {reconcile} down --all
  remove    chmod -R u+w {directory} && rm -r {directory}""")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave it running, to play with")
    keep = parser.parse_args().keep
    for number in ENDINGS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    stage = Stage()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(stage.remove)
        stage.start()
        if not play(stage):
            sys.exit(f"demo: nginx reloaded, or a request failed while the app lived.\n{stage.log.read_text()}")
        if keep:
            explain(stage)
            cleanup.pop_all()
            return
    print("\nStopped and removed everything. Pass --keep to leave it running.")


if __name__ == "__main__":
    main()
