"""Writes a backup, while the loop runs and deploys.

Each target is taken by itself. Its data is copied while it runs; then it is held still, and only what
changed meanwhile is copied again, together with its record. If a launch began or a release went in
between, the target is taken again. So each target's record, releases and data belong together.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from reconciler.actuate import disk
from reconciler.actuate.releases.room import Room
from reconciler.backup import archive, freezing
from reconciler.backup.archive import BINDINGS, HOME, OUTSIDE, Contents, Outside
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.loop import loading, record_files
from reconciler.loop.context import Context
from reconciler.model import codec
from reconciler.model.facts import Request, Verb
from reconciler.model.record import Record
from reconciler.model.target import Target
from reconciler.observed import state, writers
from reconciler.operate import session

MAX_TRIES = 5
TRANSIENT = ("launches", "lease")
"""What belongs to the processes that run now."""


def take(context: Context, path: str, *, stop: bool) -> dict[str, Any]:
    """Write the file, and return how each target was taken. It replaces an earlier one only once it is whole."""
    path = os.path.abspath(path)
    if not os.path.isdir(context.home.targets):
        raise Refusal(f"{context.home.path} holds nothing to back up; choose another --home")
    with _replacing(path, context.home) as file:
        room = Room(os.path.dirname(path))
        backup = _Backup(context, archive.Writer(file, lambda size: room.take(size, "the backup")), stop)
        backup.write()
    return {"file": path, "bytes": os.path.getsize(path), "targets": backup.taken, "left_out": sorted(backup.left_out)}


@contextlib.contextmanager
def _replacing(path: str, home: Home) -> Iterator[BinaryIO]:
    directory = os.path.dirname(path)
    if not os.path.isdir(directory) or (os.path.lexists(path) and not os.path.isfile(path)):
        raise Refusal(f"{path} cannot be the backup; name a regular file in a directory that exists")
    if f"{os.path.realpath(directory)}/".startswith(f"{os.path.realpath(home.path)}/"):
        raise Refusal(f"{path} lies in the home, and would be lost with it; name a file elsewhere")
    descriptor, partial = tempfile.mkstemp(dir=directory, prefix=f".{os.path.basename(path)}.")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
        disk.sync(directory)
    finally:
        disk.remove(partial)


@dataclass
class _Backup:
    context: Context
    writer: archive.Writer
    stop: bool
    taken: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    outside: set[Outside] = field(default_factory=set)

    @property
    def home(self) -> Home:
        return self.context.home

    def write(self) -> None:
        with contextlib.closing(self.context.open(writable=False)) as store:
            bindings = self.context.directory(store, required=False)
            loaded = loading.load(self.home, store)
        self._add_bindings(bindings)
        self._add_file(f"{HOME}/settings.toml", self.home.settings)
        for name in sorted({*loaded.records, *loading.entries(self.home.targets)}):
            self._add_target(name)
        self.writer.add_tree(f"{HOME}/keys", self.home.keys)
        self._add_store()
        roles = [role for role in loading.entries(self.home.users) if not role.startswith(".")]
        contents = Contents(
            time=time.time(),
            home=self.home.path,
            bindings=bindings,
            owner=os.stat(self.home.targets).st_uid,
            ids={role: int(os.readlink(f"{self.home.users}/{role}")) for role in roles},
            outside=tuple(sorted(self.outside, key=lambda outside: (outside.path, outside.target))),
        )
        self.writer.finish(contents)

    def _add_bindings(self, directory: str) -> None:
        for entry in sorted(loading.entries(directory)):
            if entry.endswith(".toml") and not entry.startswith("."):
                self._add_file(f"{BINDINGS}/{entry}", f"{directory}/{entry}")

    def _add_file(self, name: str, path: str) -> bool:
        """Add the file that the path leads to, if there is one."""
        if is_file := os.path.isfile(path):
            self.writer.add_tree(name, os.path.realpath(path))
        return is_file

    def _add_store(self) -> None:
        """For its events. The records that count are those that were taken with each target."""
        with tempfile.TemporaryDirectory() as scratch:
            with contextlib.closing(self.context.open(writable=False)) as store:
                store.copy_to(f"{scratch}/store")
            self.writer.add_tree(f"{HOME}/store.sqlite", f"{scratch}/store")

    def _add_target(self, name: str) -> None:
        for _ in range(MAX_TRIES):
            if self._try_target(name):
                return
        raise Refusal(f"{name} was deployed or restarted each of {MAX_TRIES} times that it was copied; try `--stop`")

    def _try_target(self, name: str) -> bool:
        """Take the target once. Returns whether what was taken belongs together."""
        first = self._record(name)
        self._add_own_files(name)
        data = self._data(first)
        with self._held(first, data) as (how, mapped):
            launches, began = self._launches(name), time.monotonic()
            record = self._record(name)
            for member, path in data.items():
                self.writer.add_tree(member, path, mapped=mapped)
            steady = launches == self._launches(name) and data == self._data(record)
            seconds = time.monotonic() - began
        kept = {plan.release for plan in record.plans()}
        if not steady or kept - {plan.release for plan in first.plans()}:
            return False
        for plan in record.plans():
            if plan.target.workload.release_root:
                release = self.home.release(name, plan.target.workload, plan.release)
                self.writer.add_tree(f"{OUTSIDE}{release}", release)
                self.outside.add(Outside(release, name, "release"))
        for path in _operators_files(record):
            if self._add_file(f"{OUTSIDE}{path}", path):
                self.outside.add(Outside(path, name, "file"))
        self.writer.add_bytes(f"{HOME}/records/{name}.json", codec.dumps(record))
        self.taken[name] = {"data": how, "seconds": round(seconds, 3) if how in ("paused", "stopped") else 0}
        return kept <= {plan.release for plan in self._record(name).plans()}

    def _add_own_files(self, name: str) -> None:
        """Its releases, its logs and the rest of its directory, but for its data."""
        if os.path.isdir(self.home.target(name)):
            leave_out = (*TRANSIENT, "state", ".state.writer")
            self.writer.add_tree(f"{HOME}/targets/{name}", self.home.target(name), leave_out=leave_out)

    def _data(self, record: Record) -> dict[str, str]:
        """All that the target's app may write to, and the writer files: for each member's name, its path."""
        name, own = record.name, self.home.target(record.name)
        data = {f"{HOME}/targets/{name}/{entry}": f"{own}/{entry}" for entry in ("state", ".state.writer")}
        states = [f"{own}/state", *record.state_roots, *(self.home.state(target) for target in _versions(record))]
        others = [path for target in _versions(record) for path in target.workload.sandbox.read_write_paths]
        for top in dict.fromkeys(path for path in (*states, *others) if os.path.exists(path)):
            for place, is_the_apps in state.places_outside(self.home.path, top).items():
                if not is_the_apps:
                    self.left_out.add(f"{place}, which a symlink of {name} leads to, as it has another owner")
                    continue
                # A root keeps the name that the binding knows it by. A link's text is restored as it is.
                known_as = top if place == os.path.realpath(top) and top != f"{own}/state" else place
                self.outside.add(Outside(known_as, name, "data"))
                data[f"{OUTSIDE}{known_as}"] = place
                if top in states and place == os.path.realpath(top):
                    data[f"{OUTSIDE}{writers.name_beside(known_as)}"] = writers.file_beside(place)
        return {member: path for member, path in data.items() if os.path.lexists(path)}

    @contextlib.contextmanager
    def _held(self, record: Record, data: dict[str, str]) -> Iterator[tuple[str, frozenset[int]]]:
        """Copy the data while the app runs, then hold it still. Yields how, and the files that it has mapped."""
        if not data:
            yield "none", frozenset()
            return
        was_running = bool(freezing.running(self.home, record.name))
        for member, path in data.items() if was_running else ():
            self.writer.add_tree(member, path)
        # What it has mapped now, it may write to until it stops.
        mapped = freezing.mapped_files(freezing.running(self.home, record.name))
        stops = self.stop and record.running is not None and not record.withdrawn
        stopped = self._stopped(record.name) if stops else contextlib.nullcontext()
        with stopped, freezing.frozen(self.home, record.name) as paused:
            how = "stopped" if stops else "not running"
            yield "paused" if paused else how, mapped | freezing.mapped_files(paused)

    @contextlib.contextmanager
    def _stopped(self, name: str) -> Iterator[None]:
        try:
            self._ask(name, "halt")
            yield
        finally:
            self._ask(name, "resume")

    def _ask(self, name: str, verb: Verb) -> None:
        reply = session.ask(self.context, [name], Request(verb, wait=True), lambda target, note: None, None)[name]
        if not reply.ok:
            raise Refusal(reply.message)

    def _launches(self, name: str) -> list[str]:
        return sorted(loading.entries(self.home.launches(name)))

    def _record(self, name: str) -> Record:
        with contextlib.closing(self.context.open(writable=False)) as store:
            stored, at = store.records(name).whole.get(name), store.times().get(name, 0)
        saved = record_files.read(self.home, name)
        return saved.record if saved and (stored is None or saved.at > at) else stored or Record(name)


def _versions(record: Record) -> list[Target]:
    return [*(plan.target for plan in record.plans()), *record.targets(), *filter(None, [record.wanted])]


def _operators_files(record: Record) -> set[str]:
    """The secrets, certificates and identities that any version of the target names."""
    paths: set[str | None] = set()
    for target in _versions(record):
        paths |= {*target.secret_files.values(), target.identity.private_store, target.identity.anchor_store}
        for certificate in (front.certificate for front in target.fronts if front.certificate):
            paths |= {certificate.chain, certificate.key}
    return {os.path.normpath(path) for path in paths if path}
