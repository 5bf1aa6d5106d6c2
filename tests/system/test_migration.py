"""Migrating the stores that earlier versions really wrote. `test_upgrade` has those whose apps still run."""

import contextlib
import itertools
import json
import multiprocessing
import os
import re
import resource
import shutil
import signal
import sqlite3
import threading
from dataclasses import astuple, replace

import pytest

from reconciler import control, migrations
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.migrations.step import Step
from reconciler.model import codec
from reconciler.observed import receipts
from reconciler.store import record_files, schema
from reconciler.store.connection import Connection
from reconciler.store.context import Context
from reconciler.store.database import Store
from tests.support.host import snapshot
from tests.system.stores import older
from tests.system.stores.states import STATES, assert_same_status

every_version = pytest.mark.parametrize("commit", [older.FIRST_RELEASE, older.LAST_OF_VERSION_1])
RENAMED = {"running", "stopped", "inquest", "continuity", "relaunch", "stop"}
"""Values of version 1 that have other names now."""
TABLES = ("settings", "records", "damaged", "events", "requests", "sqlite_sequence")


def lay_down(directory, commit=older.FIRST_RELEASE, edit=lambda dump: dump):
    """Make a home of a saved store."""
    directory.mkdir(exist_ok=True)
    home = Home(str(directory))
    with contextlib.closing(sqlite3.connect(home.store)) as db:
        db.executescript(edit((older.HERE / commit / "store.sql").read_text()))
    return home


@pytest.fixture
def home(tmp_path):
    return lay_down(tmp_path / "home")


def execute(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def content(path):
    tables = {table: execute(path, f"SELECT * FROM {table}") for table in TABLES}
    return tables | {"version": execute(path, "PRAGMA user_version")[0][0]}


def records(home, *, writable):
    with contextlib.closing(Context(home).open(writable=writable)) as store:
        return store.records()


def leaves(value):
    """Every string and number in some JSON."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    elif value is not None and not isinstance(value, bool):
        yield value


def as_if_running(dump):
    """Make every launch this very process, which is alive. No loop may run on such a store."""
    with open("/proc/self/stat") as stat, open("/proc/sys/kernel/random/boot_id") as boot:
        process = {"boot": boot.read().strip(), "pid": os.getpid()}
        process["start_ticks"] = int(stat.read().rpartition(")")[2].split()[19])
    return re.sub(r'\{"boot":[^}]*\}', json.dumps(process), dump)


@every_version
def test_status_says_what_the_older_version_s_said_both_before_and_after_the_migration(host, commit):
    home = lay_down(host.home, commit, as_if_running)
    del host.environment["RECONCILE_BINDINGS"]
    said = json.loads((older.HERE / commit / "status.json").read_text())
    for target in said.values():
        target["pid"] = target["pid"] and os.getpid()
    files = snapshot(host.home)
    assert_same_status(host.json("status", status=None)["targets"], said)
    assert snapshot(host.home) == files
    schema.migrate(home)
    assert_same_status(host.json("status", status=None)["targets"], said)


@every_version
def test_every_fact_arrives(tmp_path, commit):
    home = lay_down(tmp_path, commit)
    before, read = content(home.store), records(home, writable=False)
    assert (read.whole.keys(), read.damaged) == (STATES.keys(), {})
    assert records(home, writable=True) == read
    with contextlib.closing(Store(home, writable=False)) as store:
        assert [astuple(event) for event in store.events.select()] == before["events"]

    after = content(home.store)
    assert {version for _, version, _, _ in after["records"]} == {after["version"]} == {migrations.VERSION}
    assert after | {"records": before["records"], "version": 1} == before
    for (name, _, saved_at, old), (_, _, still_at, new) in zip(before["records"], after["records"], strict=True):
        arrived = set(leaves(json.loads(new)))
        for token in re.findall(r'"token":"(\S+) (\d+) (\d+)"', new.decode()):
            boot, pid, start_ticks = token
            arrived |= {boot, int(pid), int(start_ticks)}
        old = json.loads(old)
        needless = {retiring[key] for retiring in old["retiring"] for key in ("since", "drain_until", "kill_at")}
        assert (name, still_at, set(leaves(old)) - arrived - needless - RENAMED) == (name, saved_at, set())


@every_version
def test_each_launch_and_rollout_arrives_in_the_state_that_it_was_in(tmp_path, commit):
    home = lay_down(tmp_path, commit)
    read = records(home, writable=False).whole
    old = {name: json.loads(body) for name, body in execute(home.store, "SELECT name, body FROM records")}
    states = {name: [state.type for state in record.launches.states] for name, record in read.items()}
    assert states["warming"] == ["serving", "candidate"] and states["revoking"] == ["candidate", "gone"]
    assert (states["held"], states["held-with-candidate"]) == ([], ["held"])
    assert read["draining"].launches.retiring[0].until == old["draining"]["retiring"][0]["drain_until"]
    assert read["stopping"].launches.retiring[0].kill_at == old["stopping"]["retiring"][0]["kill_at"]
    assert read["stopping"].requests.awaiting_stop == (read["stopping"].requests.last_id,)
    assert read["queued"].requests.queued.requests == (read["queued"].requests.last_id,)

    for name, kind, first_phases in (
        ("warming", "deploy", ("Sealing", "Starting")),
        ("awaiting-ready", "deploy", ("Sealing", "Starting")),
        ("fencing-first", "deploy", ("Sealing", "Fencing")),
        ("restarting", "restart", ("Sealing", "Starting")),
        ("recovering", "recovery", ("Starting", "Warming")),
        ("recovering-writer", "recovery", ("Fencing", "Starting")),
    ):
        rollout = read[name].rollouts.current
        assert (name, rollout.kind, rollout.phases[:2]) == (name, kind, first_phases)
        assert read[name].candidate(rollout).launch.id == rollout.id
    assert read["rolling-back"].rollouts.deploy.overrides == read["rolling-back"].intent.wanted.digest
    assert read["inquest"].rollouts.deploy.launch_id == read["inquest"].launches.retiring[0].launch.id

    assert [name for name, record in read.items() if record.intent.attempt.overridden] == ["rolled-back"]
    assert (read["down"].intent.takedown, read["halted"].intent.takedown) == ("down", "halt")
    down, crashing = read["down"].launches.outage, read["crash-loop"].launches.outage
    assert (down.uncounted, down.taken_down, crashing.uncounted, crashing.taken_down) == (True, True, False, False)
    for record in read.values():
        assert bool(record.launches.outage) == bool(record.releases.admitted and not record.launches.serving)


def test_what_no_saved_store_holds_arrives_too(home):
    """These need Odin, a failing host or the loss of all bindings, so they are put into a real record."""
    [(body,)] = execute(home.store, "SELECT body FROM records WHERE name = 'recovering'")
    old = json.loads(body)
    launch, mark = old["restart"]["launch"]["id"], {"signer": "odin", "digest": "any"}
    old["restart"]["plan"]["target"]["readiness"] = "odin"
    old["marks"] = {launch: mark | {"sequence": 7}, "recovering": mark | {"sequence": 9}}
    old["retries"] = {"prune a-release": {"message": "it is busy", "at": 3.0, "count": 4}}
    old |= {"guarded": True, "awaiting": {"5": "restart", "6": "stop"}, "order": {"kind": "relaunch", "requests": [8]}}
    old["ledger"]["rollback_reserved"] = True
    record = schema.decode_record(1, json.dumps(old).encode())
    assert (record.odin.by_launch.keys(), record.odin.highest.sequence) == ({launch}, 9)
    assert record.rollouts.recovery.readiness == "signed"
    failure = record.accounting.retries["prune a-release"]
    assert (failure.cause.text, failure.at, failure.count) == ("it is busy", 3.0, 4)
    assert (record.requests.awaiting_start, record.requests.awaiting_stop) == ((5,), (6,))
    assert (record.intent.absence.type, record.requests.queued.kind) == ("vanished", "restart")
    assert record.accounting.ledger.undo_reserved


@every_version
def test_an_older_receipt_names_the_same_launch_as_its_record(tmp_path, commit):
    record = records(lay_down(tmp_path, commit), writable=False).whole["held-with-candidate"]
    launch = receipts.read(older.HERE / commit)
    held = record.launches.held.launch
    assert launch == replace(held, lease=None) and held.lease.epoch == record.safety.lease_epoch == 2


def test_an_older_record_file_stands_in_for_a_lost_store(tmp_path):
    home, name = lay_down(tmp_path, older.LAST_OF_VERSION_1), "held-with-candidate"
    os.mkdir(home.record_files)
    shutil.copy(older.HERE / older.LAST_OF_VERSION_1 / "record-file.txt", f"{home.record_files}/{name}.json")
    saved = record_files.read(home, name)
    assert saved.record == records(home, writable=False).whole[name]
    record_files.write(home, saved, durable=False)
    assert record_files.read(home, name) == saved


def test_a_document_of_a_newer_version_is_not_half_read(tmp_path):
    launch = receipts.read(older.HERE / older.FIRST_RELEASE)
    for version, read in ((migrations.VERSION, launch), (migrations.VERSION + 1, None), ("2", None), (0, None)):
        (tmp_path / receipts.FILE).write_text(json.dumps(json.loads(codec.dumps(launch)) | {"version": version}))
        assert receipts.read(tmp_path) == read


def test_the_saved_copy_is_private_and_is_the_store_as_it_was(home):
    before = content(home.store)
    records(home, writable=True)
    copy = f"{home.store}.version-1"
    assert (os.stat(copy).st_mode & 0o777, content(copy)) == (0o600, before)


def test_a_purged_target_leaves_the_saved_copy_too(home):
    with contextlib.closing(Context(home).open(writable=True)) as store:
        store.forget("rolled-back")
    copy = f"{home.store}.version-1"
    with open(copy, "rb") as file:
        assert b"bindings/rolled-back.toml" not in file.read()
    assert len(content(copy)["records"]) == len(STATES) - 1


def test_a_record_that_cannot_be_migrated_stays_as_it_is_and_the_others_migrate(home):
    damage = {
        "serving": "body = substr(body, 1, 100)",
        "failed": "body = json_set(CAST(body AS TEXT), '$.novelty', 1)",
        "held": "body = json_set(CAST(body AS TEXT), '$.hold.novelty', 1)",
        "braked": "body = json_set(CAST(body AS TEXT), '$.deploy', 'a secret')",
        "down": "body = 7",
        "halted": "version = 99",
    }
    for name, change in damage.items():
        execute(home.store, f"UPDATE records SET {change} WHERE name = ?", name)
    execute(home.store, "INSERT INTO damaged SELECT * FROM records WHERE name = 'warming'")
    before = content(home.store)
    read = records(home, writable=True)
    assert (read.damaged.keys(), read.whole.keys()) == (damage.keys(), STATES.keys() - damage.keys())
    assert "secret" not in read.damaged["braked"] and "newer version" in read.damaged["halted"]
    after = content(home.store)
    assert {row[0] for row in after["records"] if row in before["records"]} == damage.keys()
    assert after["damaged"] == before["damaged"]


def migrate_until_killed(home, owner, function, call):
    original, calls = getattr(owner, function), itertools.count(1)

    def fatal(*arguments):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)

    def with_small_cache(connection):
        """So that half of the transaction is on disk at the crash."""
        connection.execute("PRAGMA cache_size = 1")
        return as_bytes(connection)

    as_bytes, Connection.as_bytes = Connection.as_bytes, with_small_cache
    setattr(owner, function, fatal)
    schema.migrate(home)


@pytest.mark.parametrize(
    "moment",
    [(os, "fsync", 1), (schema, "decode_record", 1), (schema, "decode_record", len(STATES))],
    ids=["while copying", "at the first record", "at the last record"],
)
def test_a_crash_leaves_version_1_whole_and_the_next_command_migrates_it(home, moment):
    before, read = content(home.store), records(home, writable=False)
    child = multiprocessing.get_context("fork").Process(target=migrate_until_killed, args=(home, *moment))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert (records(home, writable=False), content(home.store)) == (read, before)
    assert records(home, writable=True) == read
    assert content(f"{home.store}.version-1") == before
    assert sorted(os.listdir(home.path)) == ["loop.lock", "store.sqlite", "store.sqlite.version-1"]


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("room_for_the_copy", [False, True])
def test_a_full_disk_leaves_version_1_whole_and_says_so(home, room_for_the_copy):
    before, size = content(home.store), os.path.getsize(home.store)
    with contextlib.closing(sqlite3.connect(home.store, isolation_level=None)) as db:
        db.execute("VACUUM")  # It fills the write-ahead log, which then reaches the limit before the copy does.
        with files_limited_to(size * 5 // 4 if room_for_the_copy else size // 2), pytest.raises(Refusal) as refusal:
            records(home, writable=True)
    assert "could not be upgraded from version 1, and is left as it was" in str(refusal.value)
    assert (content(home.store), os.path.exists(f"{home.store}.version-1")) == (before, room_for_the_copy)
    assert records(home, writable=True).whole.keys() == STATES.keys()


def test_a_command_waits_for_another_that_holds_the_lock_to_migrate(home):
    read = []
    command = threading.Thread(target=lambda: read.append(records(home, writable=True)))
    with control.lock(home):
        command.start()
        command.join(0.2)
        assert content(home.store)["version"] == 1
        schema.migrate(home)
        command.join()
    assert read[0].whole.keys() == STATES.keys()


def test_nothing_is_written_to_an_older_store_without_migrating_it(home):
    with pytest.raises(schema.Outdated):
        Store(home, writable=True)


@pytest.mark.parametrize("statements", [(), ("INSERT INTO notes VALUES ('new')",)], ids=["tables", "other SQL"])
def test_steps_run_in_order_and_a_reader_sees_their_result_without_changing_anything(home, monkeypatch, statements):
    read = records(home, writable=False)
    later = Step(new_tables=("notes (text)",), statements=statements, record=lambda old: old | {"name": "renamed"})
    monkeypatch.setattr(migrations, "STEPS", (*migrations.STEPS, later))
    monkeypatch.setattr(migrations, "VERSION", migrations.VERSION + 1)
    before = content(home.store)
    with contextlib.closing(schema.open_to_read(home)) as reader:
        assert len(reader.execute("SELECT * FROM notes")) == len(statements)
    assert content(home.store) == before
    for writable in (False, True):
        held = records(home, writable=writable).whole["held"]
        assert held == replace(read.whole["held"], name="renamed")
    assert len(execute(home.store, "SELECT * FROM notes")) == len(statements)
