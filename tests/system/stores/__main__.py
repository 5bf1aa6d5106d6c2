"""Saves what an earlier commit stores in every state: `python -m tests.system.stores COMMIT`."""

import contextlib
import json
import sqlite3
import sys

from reconciler.linux import clock
from tests.support.host import PYTHON, SYSTEM_PYTHON, Host
from tests.system.stores import older, states

BODIES = ("records", "requests")
SAMPLE = "held-with-candidate"
"""The target whose record file and receipt are saved too."""


def dump(store):
    """The store as SQL, with its JSON as text that can be read."""
    with contextlib.closing(sqlite3.connect(store)) as original, contextlib.closing(sqlite3.connect(":memory:")) as db:
        original.backup(db)
        [(version,)] = db.execute("PRAGMA user_version")
        for table in BODIES:
            db.execute(f"UPDATE {table} SET body = CAST(body AS TEXT)")
        lines = list(db.iterdump())
    lines += [f"UPDATE {table} SET body = CAST(body AS BLOB);" for table in BODIES]
    return "\n".join([*lines, f"PRAGMA user_version = {version};", "PRAGMA journal_mode = WAL;"])


def save(commit):
    with Host() as host:
        status = states.reach_all(commit, host)
        [receipt] = host.home.glob(f"targets/{SAMPLE}/launches/*/launch.json")
        texts = {
            "store.sql": dump(host.home / "store.sqlite"),
            "status.json": json.dumps(status["targets"], indent=1),
            "launch.json": receipt.read_text(),
        }
        if (record_file := host.home / f"records/{SAMPLE}.json").exists():
            texts["record-file.txt"] = record_file.read_text()
        host.kill_everything()
    local = {str(host.directory): "/srv/example", PYTHON: SYSTEM_PYTHON, clock.boot_id(): "an-earlier-boot"}
    (directory := older.HERE / commit).mkdir(exist_ok=True)
    for name, text in texts.items():
        for original, neutral in local.items():
            text = text.replace(original, neutral)
        (directory / name).write_text(f"{text}\n")


save(sys.argv[1])
