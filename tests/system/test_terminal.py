"""Whatever other people wrote reaches a terminal as text."""

import contextlib
import os
import pty
import subprocess
import tomllib

import pytest

from reconciler import wording
from tests.recipes.projects import Project
from tests.support.host import eventually, fetch

HOSTILE = "\x1b]0;title\x07\x1b[8m\x9b2J\r\u202e"
SPELT = r"\u001b]0;title\u0007\u001b[8m\u009b2J\u000d\u202e"
NOT_UTF_8 = os.fsdecode(b"caf\xe9\x9b")


def on_terminal(host, *arguments):
    """All that the command writes to a terminal, where nothing strips colours or anything else."""
    ours, theirs = pty.openpty()
    environment = host.environment | {"TERM": "xterm", "COLUMNS": "500", "NO_COLOR": ""}
    command = host.command(*arguments)
    with subprocess.Popen(command, env=environment, cwd=host.directory, stdout=theirs, stderr=theirs):
        os.close(theirs)
        written = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                written += chunk
    os.close(ours)
    shown = written.decode()
    assert "Traceback" not in shown
    assert not [control for control in ("\x1b]", "\x07", "\x1b[8m", "\x9b", "\u202e") if control in shown], shown
    return shown


def test_controls_are_spelt_out_and_other_text_is_left():
    assert wording.printable(HOSTILE) == SPELT
    assert wording.printable(NOT_UTF_8) == r"caf\xe9\x9b"
    ordinary = "café\tسلم 👩\u200d🔧\nC:\\new"
    assert wording.printable(ordinary) == ordinary


@pytest.mark.parametrize("command", ["status", "check", "check --github", "--dry-run", "doctor", "--once"])
def test_file_names_and_keys_stay_text(host, command):
    host.write(f"a{HOSTILE}\nforged", "[run]\n")
    host.write(NOT_UTF_8, 'target = "cafe"\n[run]\ncommand = ["true"]\n')
    host.write("keys", f'"{SPELT}\\nforged" = 1\n[run]\ncommand = ["true"]\n')
    shown = on_terminal(host, *command.split())
    assert f"a{SPELT}" in shown and f"{SPELT}\\nforged: unknown key" in shown
    assert r"caf\xe9\x9b.toml" in shown and "its name is not UTF-8" in shown
    assert command == "doctor" or "\nforged" not in shown


def test_a_reason_and_an_argument_stay_text_and_keep_their_meaning(host):
    host.bind(route=None, run={"command": ["/bin/sh", "-c", "exec sleep 600", HOSTILE], "directory": "../source"})
    assert r"\u202e" in on_terminal(host, "--dry-run")
    assert tomllib.loads(on_terminal(host, "show", "web"))["run"]["command"][-1] == HOSTILE
    host.start()
    host.wait(state="serving")
    on_terminal(host, "brake", "web", "--reason", HOSTILE)
    for command in (["status"], ["status", "web"]):
        assert r"\u001b]0;title" in on_terminal(host, *command)
    assert "\x1b" in host.target()["brakes"]["deployment"]


def test_errors_events_the_log_and_live_progress_stay_text(host):
    assert SPELT in on_terminal(host, "status", HOSTILE)
    assert SPELT in on_terminal(host, "doctor", HOSTILE)
    assert "is not UTF-8" in on_terminal(host, "restart", NOT_UTF_8)
    host.bind(route=None, run={"command": [f"absent{HOSTILE}"]})
    assert f"absent{SPELT}" in on_terminal(host, "up", "web")
    assert f"absent{SPELT}" in on_terminal(host, "events")
    host.start()
    host.run("up", "web", status=1)
    eventually(lambda: f"absent{SPELT}" in host.log())


def test_a_binding_whose_name_is_not_utf_8_holds_up_nothing(host):
    host.home.mkdir(exist_ok=True)
    with (host.home / "settings.toml").open("a") as settings:
        settings.write(f'listen = "127.0.0.1:{host.port("page")}"\n')
    host.start()
    pid = host.deploy()["pid"]
    host.write(NOT_UTF_8, 'target = "web"\n' + host.binding())
    (problem,) = eventually(lambda: host.status()["rejected"])
    assert problem["file"].endswith(r"caf\xe9\x9b.toml")
    assert r"caf\xe9" in fetch(host.port("page"))[1]
    host.deploy("api")
    assert host.target()["pid"] == pid


def test_a_bindings_directory_that_is_not_utf_8_is_refused_by_name(host):
    (host.directory / NOT_UTF_8).mkdir()
    assert r"caf\xe9\x9b is not UTF-8" in host.run("--once", "--bindings", NOT_UTF_8, status=1)


def test_source_files_whose_names_are_not_utf_8_are_deployed_or_named(host):
    (host.source / NOT_UTF_8).write_text("data")
    host.start()
    host.deploy()
    project = Project(host, "api")
    (project.path / NOT_UTF_8).symlink_to("/etc")
    project.commit()
    project.bind()
    assert r"caf\xe9\x9b leads out" in host.failure("api")
    assert any(r"caf\xe9" in event.message for event in host.events("api"))
    assert r"caf\xe9" in host.run("brake", "web", "--reason", NOT_UTF_8) + host.run("status")
