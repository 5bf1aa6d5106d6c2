"""Lays a backup down in an empty home. Nothing that exists is ever overwritten, in the home or outside it."""

import contextlib
import os
from dataclasses import dataclass, field, replace

from reconciler.actuate import disk
from reconciler.actuate.releases.room import Room
from reconciler.actuate.users import Users
from reconciler.backup import archive
from reconciler.backup.archive import BINDINGS, HOME, OUTSIDE, Outside
from reconciler.backup.unpacking import Unpacker
from reconciler.desired.directory import Directory
from reconciler.diff import recovery
from reconciler.errors import Refusal
from reconciler.loop import control, loading, origin, record_files
from reconciler.loop.context import Context
from reconciler.loop.record_files import Saved
from reconciler.loop.store import Store
from reconciler.model import codec
from reconciler.model.actions import Note
from reconciler.model.record import Record
from reconciler.model.target import Target
from reconciler.observed import writers

RECORDS = f"{HOME}/records/"


@dataclass
class Restored:
    bindings: str
    original: str | None
    """The home that the backup was taken of, if that still exists here."""
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def restore(context: Context, path: str) -> Restored:
    """Lay the backup down, and start nothing. If that fails, the home is empty again."""
    home = context.home
    if os.path.isdir(home.path) and set(os.listdir(home.path)) - {"lost+found"}:
        raise Refusal(f"{home.path} is not empty; stop it with `down --all` and move it away, or choose another --home")
    with open(path, "rb") as file:
        reader = archive.Reader(path, file)
        context.make_home()
        with control.lock(home):
            try:
                return _Restorer(context, reader).run()
            except BaseException:
                for entry in set(os.listdir(home.path)) - {"lost+found"}:
                    disk.remove(f"{home.path}/{entry}")
                raise


class _Restorer:
    def __init__(self, context: Context, reader: archive.Reader) -> None:
        self._context, self._home, self._reader, self._contents = context, context.home, reader, reader.contents
        beside = origin.is_another_home(self._contents.home, self._home)
        bindings = os.path.abspath(context.bindings or self._contents.bindings)
        self._result = Restored(bindings, self._contents.home if beside else None)
        self._sharing: set[str] = set()
        """The targets whose data outside the home was already there."""
        self._users, ids = self._give_out_uids()
        self._unpacker = Unpacker(reader, ids, self._home.path, lambda top, size: Room(top).take(size, "the restore"))

    def run(self) -> Restored:
        records = [
            codec.loads(Record, self._reader.read(member))
            for name, member in self._reader.members.items()
            if name.startswith(RECORDS)
        ]
        self._unpack_home([record.name for record in records])
        self._unpack_bindings()
        for outside in {outside.path: outside for outside in self._contents.outside}.values():
            self._unpack_outside(outside)
        with contextlib.closing(Store(self._home, writable=True)) as store:
            self._save(store, records)
        os.sync()
        return self._result

    def _give_out_uids(self) -> tuple[Users, dict[int, int]]:
        """Each role keeps its uid where that is free here, so that files which survived elsewhere stay its own."""
        if os.geteuid() == 0:
            disk.directory(self._home.users, 0o700)
            for role, uid in self._contents.ids.items():
                disk.link(f"{self._home.users}/{os.path.basename(role)}", str(uid))
        users = Users(self._home, self._context.run_as)
        return users, {uid: user.uid for role, uid in self._contents.ids.items() if (user := users.own(role))}

    def _unpack_home(self, names: list[str]) -> None:
        disk.directory(self._home.targets)
        apps_own = {f"{HOME}/targets/{name}/{entry}": name for name in names for entry in ("state", "home")}
        trees: dict[str | None, list[archive.Member]] = {None: []}
        for member in self._reader.under(HOME):
            top = "/".join(member.name.split("/")[:4])
            if not member.name.startswith(RECORDS):
                trees.setdefault(apps_own.get(top), []).append(member)
        for name, members in trees.items():
            self._unpacker.unpack(members, HOME, self._home.path, app=self._app_uid(name))
        for name in names if self._contents.owner and os.geteuid() == 0 else ():
            if os.path.isdir(self._home.target(name)):
                os.chown(self._home.target(name), 0, self._app_uid(name) or 0)
                os.chmod(self._home.target(name), 0o750)

    def _app_uid(self, name: str | None) -> int | None:
        user = self._users.own(f"app-{name}") if name else None
        return user.uid if user else None

    def _unpack_bindings(self) -> None:
        directory = self._result.bindings
        if any(entry.endswith(".toml") for entry in loading.entries(directory)):
            self._result.notes.append(f"the bindings in {directory} are kept as they are, and are what is wanted")
            return
        disk.directory(directory, 0o700)
        self._unpacker.unpack(self._reader.under(BINDINGS), BINDINGS, directory)

    def _unpack_outside(self, outside: Outside) -> None:
        """Put it where it was if nothing is there. Data that cannot go there is put aside in the home."""
        path, name = outside.path, f"{OUTSIDE}{outside.path}"
        members, app = self._reader.under(name), self._app_uid(outside.target) if outside.kind == "data" else None
        vacant = not os.path.lexists(path) or (os.path.isdir(path) and not set(os.listdir(path)) - {"lost+found"})
        if vacant and not (outside.kind == "data" and self._result.original):
            disk.directory(os.path.dirname(path))
            self._unpacker.unpack(members, name, path, app=app)
            if writer := self._reader.members.get(f"{OUTSIDE}{writers.name_beside(path)}"):
                disk.write(writers.writer_file(self._home, outside.target, path), self._reader.read(writer))
        elif outside.kind == "data":
            aside = f"{self._home.target(outside.target)}/from-backup{path}"
            disk.directory(os.path.dirname(aside))
            self._unpacker.unpack(members, name, aside, app=app)
            self._sharing.add(outside.target)
            self._result.notes.append(f"{outside.target}: {path} is left as it is; the backup's copy is at {aside}")

    def _save(self, store: Store, records: list[Record]) -> None:
        """The records come last: until they are there, the home has nothing to start."""
        home, result, now = self._home, self._result, store.clock().time()
        directory = Directory(result.bindings, self._context.run_as)
        directory.scan()
        bindings = directory.targets()
        store.drop_requests()
        for record in records:
            alive = () if result.original else loading.living(record.launches())
            shares = record.name in self._sharing
            copy = recovery.transplant(record, now, alive=alive, beside_original=bool(result.original), shares=shares)
            if (binding := bindings.get(record.name)) and self._is_unedited(binding):
                copy = _rebound(copy, binding)
            if copy.stop and record.stop != "down":
                result.notes.append(f"{record.name}: {loading.transplant_message(record, copy, self._contents.home)}")
            saved = Saved(copy, now)
            record_files.write(home, saved, durable=False)
            store.save(copy, now, [Note("restored", f"from a backup of {self._contents.home}")], ())
            result.targets += [record.name] if copy.wanted else []
        store.remember(bindings=result.bindings)
        disk.write(home.origin, origin.Origin(home.path, result.bindings).as_json(), 0o600)

    def _is_unedited(self, binding: Target) -> bool:
        """Whether the file is the one that was backed up."""
        member = self._reader.members.get(f"{BINDINGS}/{os.path.basename(binding.file)}")
        with open(binding.file, "rb") as file:
            return member is not None and file.read() == self._reader.read(member)


def _rebound(record: Record, binding: Target) -> Record:
    """The record with its binding as read at its new place. Its relative paths differ there, and that is no edit."""
    old = record.wanted
    if old is None or old.digest == binding.digest:
        return record
    admitted = record.admitted
    if admitted and admitted.plan.target.digest == old.digest:
        target = replace(admitted.plan.target, file=binding.file, digest=binding.digest, binding=binding.binding)
        admitted = replace(admitted, plan=replace(admitted.plan, target=target))
    tried = binding.digest if record.tried == old.digest else record.tried
    return replace(record, wanted=binding, tried=tried, admitted=admitted)
