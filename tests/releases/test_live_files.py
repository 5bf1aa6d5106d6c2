"""Files that change while they are being copied."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from reconciler.actuate.releases.relocation import Relocation
from reconciler.errors import Refusal
from tests.releases.sealer import NPM_TIME, sh

WRITER = """
import sqlite3, sys
connection = sqlite3.connect("data.db", isolation_level=None)
connection.executescript(f"pragma journal_mode = {sys.argv[1]}; pragma cache_size = 1; create table rows (x); begin")
connection.executemany("insert into rows values (?)", [("x" * 4000,)] * 100)
print("written", flush=True)
connection.execute(input())
"""


@pytest.fixture
def midway(sealer, monkeypatch):
    """Runs a function when the copy has reached the file `m`."""
    sealer.write("m", "")

    def schedule(work):
        rewrite = Relocation.rewrite

        def interrupted(self, relative, data):
            if relative == "m":
                work()
            return rewrite(self, relative, data)

        monkeypatch.setattr(Relocation, "rewrite", interrupted)

    return schedule


def database(sealer, mode):
    connection = sqlite3.connect(sealer.source / "data.db", isolation_level=None, check_same_thread=False)
    connection.executescript(f"pragma journal_mode = {mode}; create table rows (x)")
    return contextlib.closing(connection)


def unfinished_write(sealer, mode):
    """Another process, whose open transaction has spilled into the database's file."""
    command = [sys.executable, "-c", WRITER, mode]
    writer = subprocess.Popen(command, cwd=sealer.source, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline() == b"written\n"
    return writer


@pytest.mark.parametrize(
    ("script", "named"), [(f"printf two >a; touch -d @{NPM_TIME} a", "a"), ("rm z", "z"), ("touch b", "b")]
)
def test_a_change_before_the_seal_ends_is_named_and_nothing_is_left(sealer, midway, script, named):
    sealer.write("a", "one")
    sealer.write("z", "one")
    midway(lambda: sh(script, sealer.source))
    with pytest.raises(Refusal, match=rf"\b{named} (in .* )?was being changed.*STATE_DIRECTORY"):
        sealer.seal()
    assert os.listdir(f"{sealer.home.target('web')}/releases") == []


def test_a_touch_or_a_compiled_file_is_no_change(sealer, midway):
    sealer.write("a", "one")
    sealer.write("z/__pycache__/old.pyc", "one")
    midway(lambda: sh("touch a; mkdir __pycache__; echo x >__pycache__/a.pyc; rm z/__pycache__/*", sealer.source))
    assert sealer.changed(sealer.seal()) == []


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_database_that_commits_after_it_was_copied_is_named(sealer, midway, mode):
    with database(sealer, mode) as connection:
        midway(lambda: connection.execute("insert into rows values (1)"))
        with pytest.raises(Refusal, match=r"data\.db.* was being changed"):
            sealer.seal()


@pytest.mark.parametrize("mode", ["delete", "memory"])
def test_a_database_that_is_still_but_half_written_is_named(sealer, mode):
    with unfinished_write(sealer, mode) as writer:
        with pytest.raises(Refusal, match=r"data\.db in .* was being changed"):
            sealer.seal()
        writer.communicate(b"commit\n")
    copy = sealer.path(sealer.seal()) / "data.db"
    with contextlib.closing(sqlite3.connect(f"file:{copy}?mode=ro", uri=True)) as connection:
        assert connection.execute("select count(*) from rows").fetchall() == [(100,)]


def test_a_database_whose_writer_died_in_a_transaction_is_named(sealer):
    with unfinished_write(sealer, "delete") as writer:
        writer.kill()
    with pytest.raises(Refusal, match=r"data\.db in .* was being changed"):
        sealer.seal()
