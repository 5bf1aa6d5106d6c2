"""The unit that is shipped for the reconciler itself, with only its paths and the watchdog's period changed."""

import os
import re
import signal
import time
import uuid
from importlib import resources

from tests.privileged.machine import UNIT, UNITS, sh, show
from tests.support.host import Load, eventually

SHIPPED = resources.files("reconciler") / "reconcile.service"
WATCHDOG_SECONDS = 6


def test_the_service_reports_ready_is_watched_and_restarts_without_touching_what_serves(host):
    unit, text = f"reconcile-{uuid.uuid4().hex}.service", SHIPPED.read_text()
    command = " ".join(host.command("--bindings", host.bindings, "--home", host.home))
    text = re.sub(r"(?m)^ExecStart=.*", f"ExecStart={command}\nEnvironment=PATH={os.environ['PATH']}", text)
    (UNITS / unit).write_text(re.sub(r"(?m)^WatchdogSec=.*", f"WatchdogSec={WATCHDOG_SECONDS}\nLimitCORE=0", text))
    sh("systemctl", "start", unit)
    try:
        assert host._live_status(), "it reported ready before it could answer"
        host.bind("web", run={"command": ["python", "probe.py"]})
        host.bind("api", workload=UNIT)
        pids = {name: host.wait(name, state="serving")["pid"] for name in ("web", "api")}
        assert not host.inside("[name for name in os.environ if name.startswith(('NOTIFY_', 'WATCHDOG_'))]")
        workers = host.nginx()
        with Load(host.port("api"), clients=1) as load:
            sh("systemctl", "restart", unit)
            loop = show(unit, "MainPID")
            sh("systemctl", "reload", unit)
            time.sleep(WATCHDOG_SECONDS + 1)
            assert (show(unit, "MainPID"), show(unit, "NRestarts")) == (loop, "0")
            os.kill(int(loop), signal.SIGSTOP)
            eventually(lambda: show(unit, "NRestarts") == "1" and show(unit, "ActiveState") == "active")
        assert "Watchdog timeout" in sh("journalctl", "--unit", unit)
        assert {name: host.wait(name, state="serving")["pid"] for name in pids} == pids
        assert (load.failures, host.nginx()) == ([], workers)
    finally:
        sh("systemctl", "stop", unit)
    assert (host.get("web"), host.get("api"), show(unit, "Result")) == ((200, "1"), (200, "1"), "success")
