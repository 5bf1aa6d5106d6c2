"""The fingerprint notices every write, and nothing else."""

import mmap
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from reconciler.observed.state import fingerprint
from tests.support.host import root_only


@pytest.fixture
def state(tmp_path):
    """With a link to another disk, and links that lead nowhere or in circles."""
    for directory in ("state/deep/er", "disk/inner", "uploads"):
        (tmp_path / directory).mkdir(parents=True)
    for file in ("state/deep/er/file", "disk/inner/file", "uploads/file", "single"):
        (tmp_path / file).write_text("before")
    links = {"data": "../disk", "single": "../single", "dangling": "../later", "loop": "loop", "deep/up": ".."}
    for name, destination in (links | {"output": "/dev/stdout", "null": "/dev/null", "kernel": "/proc"}).items():
        (tmp_path / "state" / name).symlink_to(destination)
    (tmp_path / "disk/inner/back").symlink_to(tmp_path / "state")
    return tmp_path / "state"


def fingerprint_of(state):
    return fingerprint(str(state), str(state.with_name("uploads")))


@pytest.mark.parametrize(
    "write",
    [
        "printf BEFORE >deep/er/file",
        "cp -p deep/er/file ../kept && printf BEFORE >deep/er/file && touch -r ../kept deep/er/file",
        "printf BEFORE >data/inner/file",
        "printf BEFORE >single",
        "printf BEFORE >../uploads/file",
        "printf new >dangling",
        "touch new && rm new",
        "touch data/inner/new && rm data/inner/new",
        "mkdir deep/empty",
        "rm deep/er/file",
        "mv deep/er deep/other",
        "chmod 700 deep",
        "ln -sfn ../uploads data",
        "mv ../disk ../unmounted",
        "rm -r ./*",
    ],
)
def test_a_write_is_noticed(state, write):
    before = fingerprint_of(state)
    subprocess.run(["sh", "-ec", write], cwd=state, check=True)
    assert fingerprint_of(state) != before


def test_a_write_through_a_memory_map_is_noticed(state):
    before = fingerprint_of(state)
    with open(state / "deep/er/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:1] = b"B"
    assert fingerprint_of(state) != before


def test_an_app_that_only_reads_changes_nothing(state):
    with closing(sqlite3.connect(state / "app.db")) as db:
        db.execute("CREATE TABLE rows (value)")
    before = fingerprint_of(state)
    reads = "cat single data/inner/file; ls -R . data/; mkdir -p deep; chmod u+r . deep; flock . true; echo >null"
    subprocess.run(["sh", "-ec", reads], cwd=state, check=True)
    with closing(sqlite3.connect(state / "app.db")) as db:
        db.execute("SELECT * FROM rows").fetchall()
    assert fingerprint_of(state) == before


def test_creating_the_directory_for_the_first_launch_is_no_write(tmp_path):
    state = tmp_path / "state"
    before = fingerprint_of(state)
    state.mkdir()
    assert fingerprint_of(state) == before
    (state / "file").touch()
    assert fingerprint_of(state) != before


def as_another_user(state):
    """The fingerprint, or the refusal, of a reconciler that is not root and owns the state."""
    script = f"""
import os
from reconciler.errors import Refusal
from reconciler.observed.state import fingerprint
os.setgroups([]); os.setgid(65534); os.setuid(65534)
try:
    print(fingerprint({str(state)!r}))
except Refusal as refusal:
    print(refusal)
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


@root_only
def test_what_the_app_cannot_enter_is_passed_over_and_what_it_can_enter_unseen_is_refused(host):
    (state := host.directory / "state").mkdir()
    os.chown(state, 65534, 65534)
    (state / "lost+found").mkdir(0o700)
    (state / "into").symlink_to("lost+found/file")
    before = as_another_user(state)
    assert len(before) == 64 and as_another_user(state) == before
    (state / "file").touch()
    assert as_another_user(state) != before
    (state / "letterbox").mkdir()
    (state / "letterbox").chmod(0o733)
    assert f"{state}/letterbox cannot be read" in as_another_user(state)
