"""The host's shutdown. It ends the machine for every other test, so `scripts/test` boots one for it alone."""

import os
import re
from importlib import resources

from tests.privileged.machine import UNIT, UNITS, sh, show
from tests.support.host import eventually

FAREWELL = "import os, urllib.request as u; print(u.urlopen(os.environ['API_URL']).read().decode())"
SCRIPT = """trap 'sleep 1; python -c "$0" >"$STATE_DIRECTORY/farewell"; exit' TERM; sleep 1000 & wait"""


def test_a_shutdown_stops_every_app_in_order_and_the_next_boot_brings_them_back(host):
    drivers = {"process": {}, "unit": UNIT}
    command = " ".join(host.command("--bindings", host.bindings, "--home", host.home))
    text = (resources.files("reconciler") / "reconcile.service").read_text()
    text = re.sub(r"(?m)^ExecStart=.*", f"ExecStart={command}\nEnvironment=PATH={os.environ['PATH']}", text)
    (UNITS / "named-otherwise.service").write_text(text)
    sh("systemctl", "start", "named-otherwise")
    for name, workload in drivers.items():
        host.bind(f"{name}-api", name, workload=workload)
        farewell = FAREWELL.replace("API", f"{name.upper()}_API")
        run = {"command": ["sh", "-c", SCRIPT, farewell], "stateful": True, "needs": [f"{name}-api"]}
        host.bind(name, route=None, run=run, workload=workload)
    for name in drivers:
        host.wait(name, state="serving")
    sh("systemctl", "start", "--no-block", "shutdown.target")
    eventually(lambda: show("named-otherwise", "ActiveState") == "inactive", 60)
    assert (show("named-otherwise", "Result"), host.apps(), host.nginx()) == ("success", set(), set())
    for name in drivers:
        assert (host.home / "targets" / name / "state/farewell").read_text() == f"{name}\n"
    assert not {"died", "killed"} & {event.kind for event in host.events()}
    starts = [action["target"] for action in host.json("--dry-run")["actions"] if action["kind"] == "start"]
    assert sorted(starts) == ["process", "process-api", "unit", "unit-api"]
