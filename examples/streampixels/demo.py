"""Replay the StreamPixels incident on the real reconciler, and count what the clients see."""

import argparse
import contextlib
import shlex
import signal
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stage import CHALLENGE_SECONDS, PAINTERS, TARGETS, Painters, Stage

REDEPLOYS = 5
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INTRODUCTION = f"""\
In the incident, the controller reloaded nginx whenever a route check was 30 s old. Each reload broke the UDP flows of
Odin, the discovery service. The web app could answer a check only after publishing to Odin, so checks failed, which
caused more reloads: about 3,000 an hour. One deploy hung for 12 hours.

Here the same things go wrong, with a check every {CHALLENGE_SECONDS} s. Reloads are counted from nginx's worker pids.
Throughout, {PAINTERS} keep-alive clients paint through nginx, and never retry.
"""


def say(text: str) -> None:
    print(textwrap.fill(text, 118, initial_indent="    ", subsequent_indent="    "), flush=True)


def steady(stage: Stage) -> None:
    time.sleep(4)
    for name in TARGETS:
        target = stage.wait(name, "serving")
        say(f"{name} serves at {target['endpoint']} ({target['proof']}).")


def redeploy(stage: Stage) -> None:
    for _ in range(REDEPLOYS):
        stage.deploy("web")
    say("Each release proved itself on a private port, and then took the route with one rename.")


def kill(stage: Stage) -> None:
    stage.kill("web")
    say("Requests failed until the same release was running again and had proven itself.")


def handover(stage: Stage) -> None:
    stage.deploy("service")
    say("Odin vouched for the new launch, which got the write lease once the old one had stopped.")


def odin_down(stage: Stage) -> None:
    stage.run("brake", "odin", "--lifecycle")
    stage.kill("odin", then="waiting")
    stage.deploy("web")
    say("web deployed as before: it proves itself over its own route.")
    stage.kill("service")
    say("service was killed and came back: a restart never waits for Odin.")
    stage.bind("service", deadlines={"sealing_seconds": 4})
    error = stage.wait("service", "serving", lambda target: target["error"])["error"]
    say(f"A deploy of service needs Odin, so it ended at its deadline, set to 4 s. {error.splitlines()[0]}.")
    stage.run("brake", "odin", "--lifecycle", "--release")
    stage.wait("odin", "serving")
    stage.deploy("service")
    say("With the brake released, Odin was restarted and service deployed.")


def odin_route(stage: Stage) -> None:
    with stage.frozen_route("odin"):
        say(f"Odin is marked degraded, and left alone. {stage.wait('odin', 'degraded')['error']}.")
        stage.deploy("web")
        say("web deployed as before.")
    stage.wait("odin", "serving")
    say("Once datagrams flowed again, Odin's next proof cleared the mark.")


def failing(stage: Stage) -> None:
    stage.fault.touch()
    say(f"web is marked degraded, and keeps its route. {stage.wait('web', 'degraded')['error']}.")
    time.sleep(10)
    stage.fault.unlink()
    logs = "".join(log.read_text() for log in stage.home.glob("targets/web/logs/*.log"))
    say(f"In 10 s it was asked {logs.count('on purpose')} times, not {10 / CHALLENGE_SECONDS:.0f}: failure backs off.")
    stage.wait("web", "serving")
    say("Its next good answer cleared the mark.")


class Step(NamedTuple):
    name: str
    story: str
    action: Callable[[Stage], None]
    kills: int = 0
    loses_requests: bool = False


STEPS = (
    Step("steady", "Three bindings are dropped in, and all is well.", steady),
    Step("redeploy", f"web.toml is edited {REDEPLOYS} times.", redeploy),
    Step("kill", "web gets kill -9.", kill, kills=1, loses_requests=True),
    Step("handover", "service.toml is edited. The service keeps the pixels, so only one launch may write.", handover),
    Step("odin-down", "Odin is killed, and its lifecycle brake keeps it down.", odin_down, kills=2),
    Step("odin-route", "Odin's UDP route stops passing datagrams.", odin_route),
    Step("failing", "web answers every challenge with 503, as it did in the incident.", failing),
)


def play(stage: Stage) -> bool:
    """Whether nothing was reloaded or lost, only the killed were restarted, and no request failed while web lived."""
    print(INTRODUCTION, flush=True)
    for name in TARGETS:
        stage.bind(name)
    stage.wait("web", "serving")
    painters, rows, clean, lost = Painters(stage.ports["web"]), [], True, 0
    reloads = restarts = 0
    for step in STEPS:
        print(f"{step.name}: {step.story}", flush=True)
        with painters.painting() as outcomes:
            step.action(stage)
        reloaded, restarted = stage.reloads() - reloads, stage.restarts() - restarts
        reloads, restarts, lost = reloads + reloaded, restarts + restarted, lost + painters.lost()
        rows.append((step.name, len(outcomes), outcomes.count(False), reloaded, restarted))
        clean &= (step.loses_requests or all(outcomes)) and (reloaded, restarted) == (0, step.kills)
    total = ("total", *(sum(column) for column in list(zip(*rows, strict=True))[1:]))
    print()
    for row in (("step", "requests", "failed", "reloads", "restarts"), *rows, total):
        print("{:<12}{:>9}{:>8}{:>9}{:>10}".format(*row))
    print(f"\nAcknowledged pixels lost: {lost}")
    return clean and not lost


def explain(stage: Stage) -> None:
    reconcile = shlex.join([str(Path(sys.executable).with_name("reconcile")), "--home", str(stage.home)])
    directory = shlex.quote(str(stage.directory))
    print(f"""
Still running at http://127.0.0.1:{stage.ports["web"]}
  redeploy  change RELEASE in {stage.bindings}/web.toml or service.toml
  look      {reconcile} status
  follow    tail -f {shlex.quote(str(stage.log))}
  stop      {reconcile} down --all
  remove    chmod -R u+w {directory} && rm -r {directory}""")


def on_endings(handler: Callable[[int, object], object] | signal.Handlers) -> None:
    for number in ENDINGS:
        signal.signal(number, handler)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave it running, to play with")
    keep = parser.parse_args().keep
    on_endings(lambda received, _: sys.exit(128 + received))
    stage = Stage()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(stage.remove)
        cleanup.callback(on_endings, signal.SIG_IGN)
        stage.start()
        if not play(stage):
            sys.exit(f"demo: the table is not as it should be. The reconciler said:\n{stage.log.read_text()}")
        if keep:
            explain(stage)
            cleanup.pop_all()
            return
    print("Stopped and removed everything. Pass --keep to leave it running.")


if __name__ == "__main__":
    main()
