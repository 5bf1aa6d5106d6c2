"""A worker that runs whatever shell commands a test gives it, and ways to look at logs and their keeper."""

import contextlib
import itertools
import os
import signal
import subprocess
from pathlib import Path

from tests.support.host import SYSTEM_PYTHON, alive, eventually, processes_in

OBEDIENT = """echo "started $VERSION"
while :; do
    for order in "$SWITCHES/$TARGET"-*.order; do
        [ -e "$order" ] && { mv "$order" "$order.taken"; . "$order.taken"; : >"$order.done"; }
    done
    sleep 0.02
done"""
MEBIBYTE = 1024 * 1024
_orders = itertools.count()


def worker(host, name="web", version=1, *, variables=(), routed=True, **tables):
    """One with a route listens too, and so is admitted at once. The other has to stay up for a while first."""
    host.switches.chmod(0o777)
    environment = {"VERSION": str(version), "TARGET": name, "SWITCHES": str(host.switches)} | dict(variables)
    run = {"command": ["sh", "-c", OBEDIENT], "environment": environment}
    if routed:
        server = f"{SYSTEM_PYTHON} -IS plain.py http >/dev/null 2>&1 &"
        run |= {"command": ["sh", "-c", f"trap exit TERM; {server}\n{OBEDIENT}"], "health_path": "/"}
    host.deploy(name, version, run=run, route=() if routed else None, **tables)
    return host.wait(name, retiring=0)  # Or the launch that it replaces could take the next order.


def newest_log(host):
    return max((host.home / "targets/web/logs").glob("[0-9]*.log"), key=lambda path: int(path.stem))


def tell(host, script, name="web", *, wait=True):
    """Have the worker run the script. It gives a function that says whether that has ended."""
    order = host.switches / f"{name}-{next(_orders)}.order"
    (draft := host.switches / "draft").write_text(script)
    draft.chmod(0o644)
    draft.rename(order)
    has_ended = order.with_suffix(".order.done").exists
    if wait:
        eventually(has_ended)
    return has_ended


def numbered(first, last):
    """A script that prints lines of 100 bytes."""
    return f"seq -f '%099.0f' {first} {last}"


def numbers(lines):
    return [int(line) for line in lines if line.isdecimal()]


def shown(host, *options, name="web"):
    return host.json("logs", name, *options)["lines"]


def texts(host, *options, name="web"):
    return [line["text"] for line in shown(host, *options, name=name)]


def limit_logs(host, mebibytes=1):
    host.home.mkdir(exist_ok=True)
    with (host.home / "settings.toml").open("a") as settings:
        settings.write(f"log_mebibytes = {mebibytes}\n")


def size_of(paths):
    total = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def keeper_of(home):
    """The pids of the keeper and its guard, once there is exactly one of each."""

    def both():
        titles = processes_in(home)
        keepers = [pid for pid, title in titles.items() if "keeper/__main__.py" in title]
        guards = [pid for pid, title in titles.items() if title.endswith("log-guard")]
        return len(keepers) == len(guards) == 1 and (keepers[0], guards[0])

    return eventually(both, explain=lambda: processes_in(home))


def kill_keeper_for_good(home):
    """With its guard, and so that neither can replace the other."""
    keeper, guard = keeper_of(home)
    os.kill(keeper, signal.SIGSTOP)
    eventually(lambda: ") T " in Path(f"/proc/{keeper}/stat").read_text())
    for pid in (guard, keeper):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not alive(pid))


@contextlib.contextmanager
def following(host, *options):
    """Gives a function for the texts that `logs -f` has printed so far."""
    path = host.directory / "followed"
    with path.open("w") as printed:
        process = subprocess.Popen(host.command("logs", "web", "-f", *options), env=host.environment, stdout=printed)
    try:
        yield lambda: [line.partition("| ")[2] for line in path.read_text().split("\n")[:-1]]
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
