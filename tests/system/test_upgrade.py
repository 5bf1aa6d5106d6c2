"""Homes that the first release really made, with its apps running."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.host import PYTHON, alive, eventually, plain
from tests.support.interpreter import CHECKOUT

FIRST_RELEASE = "fd515ac"
STATEFUL = {"stateful": True}


@contextlib.contextmanager
def first_release(host):
    """Within the block, the host's commands are that release's."""
    code = host.directory / "first release"
    if not code.exists():
        archived = subprocess.run(["git", "-C", CHECKOUT, "archive", FIRST_RELEASE, "reconciler"], capture_output=True)
        if archived.returncode:
            pytest.skip(f"this checkout lacks the commit {FIRST_RELEASE}")
        code.mkdir()
        subprocess.run(["tar", "-x", "-C", code], input=archived.stdout, check=True)
    host.environment["PYTHONPATH"] = str(code)
    try:
        assert "backup" not in host.run("--help")
        yield
    finally:
        del host.environment["PYTHONPATH"]


def test_running_apps_a_history_and_an_open_incident_are_taken_over_with_the_same_pids(host):
    with first_release(host):
        host.bind("db", run=STATEFUL | plain("tcp"), route={"stable_endpoint": f"tcp://127.0.0.1:{host.port('db')}"})
        host.bind("job", route=None, run={"command": ["sleep", "1000"], "needs": ["db"]})
        host.bind("held", run=STATEFUL)
        host.bind("signed", run=STATEFUL)
        host.deploy(version="first-secret")
        host.bind(version="second-secret")
        host.bind("held", 2, mode="adopt-and-limp", run=STATEFUL, deadlines={"awaiting_ready_seconds": 3})
        before = host.json("--once", status=1)["targets"]
    assert "operator-required" in before["held"]["incidents"]
    processes, events = host.apps() | host.nginx("master"), host.events()
    host.start()
    host.wait("web", check=lambda target: target["last_proof"])
    eventually(lambda: len(list(host.home.glob("targets/*/.state.writer"))) == 2)
    after = host.status()["targets"]
    for key in ("state", "pid", "release", "incidents"):
        assert {name: after[name][key] for name in after} == {name: before[name][key] for name in before}
    assert (host.apps() | host.nginx("master"), host.events()[: len(events)]) == (processes, events)
    assert "version *** is starting" in host.run("logs", "web")
    assert host.run("up", status=1).count("is unchanged") == 3
    host.run("rollback", "web")
    host.run("resolve", "held", "--restore")
    os.kill(before["signed"]["pid"], signal.SIGKILL)
    host.wait("signed", state="serving", restarts=1)
    assert host.get() == (200, "first-secret")


def test_a_stateful_app_that_was_not_running_at_the_upgrade_starts_by_itself(host):
    with first_release(host):
        host.deploy(run=STATEFUL)
        host.get(path="/journal", body=b"kept")
        host.run("down", "--all")
    host.run("--once")
    assert host.get(path="/journal") == (200, "kept\n")


@pytest.mark.parametrize("running", [True, False])
def test_a_store_that_was_restored_as_its_docs_said_starts_no_old_release(host, running):
    with first_release(host):
        host.deploy(run=STATEFUL)
        old = (host.home / "store.sqlite").read_bytes()
        pid = host.deploy(version=2, run=STATEFUL)["pid"]
        host.get(path="/journal", body=b"newer")
        if not running:
            host.run("down", "--all")
    (host.home / "store.sqlite").write_bytes(old)
    assert host.json("--once", status=1)["targets"]["web"]["state"] == "operator-required"
    assert host.apps() == ({pid} if running else set())


def test_a_copy_of_such_a_home_owns_no_process(host):
    with first_release(host):
        pid = host.deploy()["pid"]
    subprocess.run(["cp", "-a", host.home, host.directory / "copy"], check=True)
    host.run("--home", host.directory / "copy", "down", "--all")
    assert alive(pid) and host.get() == (200, "1")


def test_a_virtual_environment_that_it_sealed_runs_after_a_restore_at_another_path(host):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", host.source / ".venv"], check=True)
    (script := host.source / ".venv/bin/serve").write_text(
        f"#!{host.source}/.venv/bin/python\nimport runpy\nrunpy.run_path('plain.py')\n"
    )
    script.chmod(0o755)
    with first_release(host):
        host.deploy(run={"command": [".venv/bin/serve", "http"], "health_path": "/"})
    host.run("backup", host.directory / "backup")
    host.run("down", "--all")
    subprocess.run(["chmod", "-R", "u+w", host.home], check=True)
    shutil.rmtree(host.home)
    host.run("--home", host.directory / "second", "restore", host.directory / "backup")
    assert host.get() == (200, "1")
