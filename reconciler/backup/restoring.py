"""Lays a backup down in an empty home. Nothing that exists is ever overwritten, in the home or outside it."""

import contextlib
import os
import stat
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from reconciler import control
from reconciler.actuate.releases.room import Room
from reconciler.actuate.users import Users
from reconciler.backup import filling, originals
from reconciler.backup.archive import BINDINGS, HOME, OUTSIDE, PARENTS, RECORDS, STORE, Member, Outside
from reconciler.backup.reading import Reader
from reconciler.backup.unpacking import Unpacker
from reconciler.desired.directory import Directory
from reconciler.diff import lost_records
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import disk
from reconciler.linux.paths import is_within
from reconciler.model.events import EventKind, Note
from reconciler.model.record import Record, Takedown
from reconciler.model.target import Target
from reconciler.observed import writers
from reconciler.store import loading, origin, record_files, schema
from reconciler.store.context import Context
from reconciler.store.database import Store
from reconciler.store.record_files import Saved


@dataclass
class Restored:
    bindings: str
    original: str | None
    """The home that the backup was taken of, if that still exists here."""
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def restore(context: Context, path: str) -> Restored:
    """Lay the backup down, and start nothing. If that fails, the home is empty again and the rest is as it was."""
    home = context.home
    if os.path.isdir(home.path) and set(os.listdir(home.path)) - {"lost+found"}:
        raise Refusal(f"{home.path} is not empty; stop it with `down --all` and move it away, or choose another --home")
    with open(path, "rb") as file:
        reader = Reader(path, file)
        context.make_home()
        with control.lock(home):
            try:
                with filling.Filler() as filler:
                    return _Restorer(context, reader, filler).run()
            except BaseException:
                for entry in set(os.listdir(home.path)) - {"lost+found"}:
                    disk.remove(f"{home.path}/{entry}")
                raise


class _Restorer:
    def __init__(self, context: Context, reader: Reader, filler: filling.Filler) -> None:
        self._context, self._home, self._reader, self._contents = context, context.home, reader, reader.contents
        self._filler = filler
        self._records = reader.records()
        original = originals.find(self._home, self._contents.home, self._records)
        self._result = Restored(self._choose_bindings(original), original)
        self._sharing: set[str] = set()
        """The targets whose data could not go to its place."""
        self._users, ids = self._give_out_uids()
        self._unpacker = Unpacker(reader, ids, self._home.path, lambda top, size: Room(top).take(size, "the restore"))

    def run(self) -> Restored:
        self._unpack_home()
        self._unpack_outside()
        self._unpack_bindings()
        with self._filler.filling(self._home.path) as partial:
            self._unpacker.unpack(self._reader.under(STORE), HOME, partial)
            schema.migrate(Home(partial), save_copy=False)
            with contextlib.closing(Store(Home(partial), writable=True)) as store:
                self._save(Home(partial), store)
        os.sync()
        return self._result

    def _choose_bindings(self, original: str | None) -> str:
        """Where they were, unless that would refill the directory of an original, which would deploy them."""
        directory = os.path.abspath(self._context.bindings or self._contents.bindings)
        if original is None or _has_bindings(directory):
            return directory
        known = origin.read(Home(original))
        originals_own = os.path.realpath(known.bindings if known else self._contents.bindings)
        is_free = self._context.bindings and os.path.realpath(directory) != originals_own
        return directory if is_free else f"{self._home.path}/bindings"

    def _give_out_uids(self) -> tuple[Users, dict[int, int]]:
        """Each role keeps its uid where that is free here, so that files which survived elsewhere stay its own."""
        if os.geteuid() == 0:
            disk.directory(self._home.users, 0o700)
            for role, uid in self._contents.ids.items():
                disk.link(f"{self._home.users}/{os.path.basename(role)}", str(uid))
        users = Users(self._home, self._context.run_as)
        return users, {uid: user.uid for role, uid in self._contents.ids.items() if (user := users.own(role))}

    def _unpack_home(self) -> None:
        names = [record.name for record in self._records]
        apps_own = {f"{HOME}/targets/{name}/{entry}": name for name in names for entry in ("state", "home")}
        apps_own |= self._contents.inside
        # Data that a binding names comes later, from the copy that was taken with that target.
        named = [outside.path for outside in self._contents.outside if outside.kind == "data"]
        later = [HOME + path.removeprefix(self._home.path) for path in named if is_within(path, self._home.path)]
        owners: dict[str, str | None] = {}
        trees: dict[str | None, list[Member]] = {None: []}
        for member in self._reader.under(HOME):
            if not any(is_within(member.name, top) for top in (RECORDS, STORE, *later)):
                owner = apps_own.get(member.name) or owners.get(member.name.rpartition("/")[0])
                owners[member.name] = owner
                trees.setdefault(owner, []).append(member)
        with self._filler.filling(self._home.path) as partial:
            disk.directory(Home(partial).targets)
            for name, members in trees.items():
                self._unpacker.unpack(members, HOME, partial, app=self._app_uid(name))
        for name in names if self._contents.owner and os.geteuid() == 0 else ():
            if os.path.isdir(self._home.target(name)):
                os.chown(self._home.target(name), 0, self._app_uid(name) or 0)
                os.chmod(self._home.target(name), 0o750)

    def _app_uid(self, name: str | None) -> int | None:
        user = self._users.own(f"app-{name}") if name else None
        return user.uid if user else None

    def _unpack_bindings(self) -> None:
        directory = self._result.bindings
        filling.finish(directory)
        if _has_bindings(directory):
            self._result.notes.append(f"the bindings in {directory} are kept as they are, and are what is wanted")
            return
        self._make_parents(directory)
        with self._filler.filling(directory) as partial:
            disk.directory(partial, 0o700)
            self._unpacker.unpack(self._reader.under(BINDINGS), BINDINGS, partial)

    def _unpack_outside(self) -> None:
        """Put each where it was, if that place is free. What cannot go there and is missing is put aside."""
        placed: list[str] = []
        put_aside: list[str] = []
        for outside in sorted(self._contents.outside, key=lambda outside: outside.path):
            path, is_data = outside.path, outside.kind == "data"
            if any(is_within(path, top) for top in placed) and os.path.lexists(path):
                continue
            is_ours = not self._result.original or is_within(path, self._home.path)
            if is_ours:
                filling.finish(path)
            if is_ours and filling.is_vacant(path):
                self._put_in_place(outside)
                placed.append(path)
            elif is_data or filling.is_vacant(path):
                if not any(is_within(path, top) for top in put_aside):
                    self._put_aside(outside)
                    put_aside.append(path)
                if is_data:
                    self._sharing.add(outside.target)

    def _put_in_place(self, outside: Outside) -> None:
        path, name = outside.path, f"{OUTSIDE}{outside.path}"
        if name not in self._reader.members:
            return  # It was gone when the backup came to it.
        self._make_parents(path)
        with self._filler.filling(path) as partial:
            self._unpack_tree(outside, partial)
            if writer := self._reader.members.get(writers.name_beside(name)):
                self._filler.write(writers.writer_file(self._home, outside.target, path), self._reader.read(writer))
            if outside.kind == "data":
                os.sync()  # Or a power cut could leave its name without its content.
        self._unpacker.moved(partial, path)
        self._unpacker.set_attributes(self._reader.members[name], path, self._writer_uid(outside))
        if outside.kind == "file":
            self._keep_private(path)

    def _put_aside(self, outside: Outside) -> None:
        top = f"{self._home.target(outside.target)}/from-backup"
        aside = f"{top}{outside.path}"
        disk.directory(top, 0o700)
        disk.directory(os.path.dirname(aside))
        disk.remove(aside)  # The backup may hold what an earlier restore put there.
        self._unpack_tree(outside, aside)
        self._result.notes.append(f"{outside.target}: {outside.path} is left as it is; the backup's copy is at {aside}")

    def _unpack_tree(self, outside: Outside, top: str) -> None:
        name = f"{OUTSIDE}{outside.path}"
        self._unpacker.unpack(self._reader.under(name), name, top, app=self._writer_uid(outside))

    def _writer_uid(self, outside: Outside) -> int | None:
        return self._app_uid(outside.target) if outside.kind == "data" else None

    def _make_parents(self, path: str) -> None:
        """Create the missing directories above the path, with the modes and owners that they had."""
        for parent in map(str, reversed(PurePath(path).parents)):
            if os.path.isdir(parent):
                continue
            self._filler.make_directory(parent)
            member = self._reader.members.get(f"{PARENTS}{parent}")
            if member:
                self._unpacker.set_attributes(member, parent)
            os.chmod(parent, (member.mode if member else 0o755) | stat.S_IRWXU)

    def _keep_private(self, path: str) -> None:
        """Close a file to others if a directory above it did that, and here none does."""
        parents = PurePath(path).parents
        archived = filter(None, (self._reader.members.get(f"{PARENTS}{parent}") for parent in parents))
        was_guarded = any(not member.mode & stat.S_IXOTH for member in archived)
        if was_guarded and all(os.stat(parent).st_mode & stat.S_IXOTH for parent in parents):
            os.chmod(path, os.stat(path).st_mode & stat.S_IRWXU)

    def _save(self, partial: Home, store: Store) -> None:
        """The store and the records come last: until they are there, the home has nothing to start."""
        result, now = self._result, store.clock().time()
        directory = Directory(result.bindings, self._context.run_as)
        directory.scan()
        bindings = directory.targets()
        store.requests.clear()
        # The store was copied last, so it may know a target that the backup does not, and that one's processes.
        for name in set(store.names()) - {record.name for record in self._records}:
            store.forget(name)
        for record in self._records:
            alive = () if result.original else loading.living(self._home, record.launches.all)
            shares = record.name in self._sharing
            copy = lost_records.transplant(
                record, now, alive=alive, beside_original=bool(result.original), shares=shares
            )
            if (binding := bindings.get(record.name)) and self._is_unedited(binding):
                copy = _rebound(copy, binding)
            if copy.intent.takedown is Takedown.SHARED:
                result.notes.append(f"{record.name}: {loading.transplant_message(copy, self._contents.home)}")
            saved = Saved(copy, now)
            record_files.write(partial, saved, durable=False)
            store.save(copy, now, [Note(EventKind.RESTORED, f"from a backup of {self._contents.home}")], ())
            result.targets += [record.name] if copy.intent.wanted else []
        store.remember(bindings=result.bindings)
        disk.write(partial.origin, origin.Origin(self._home.path, result.bindings).as_json(), 0o600)

    def _is_unedited(self, binding: Target) -> bool:
        """Whether the file is the one that was backed up."""
        member = self._reader.members.get(f"{BINDINGS}/{os.path.basename(binding.file)}")
        with open(binding.file, "rb") as file:
            return member is not None and file.read() == self._reader.read(member)


def _has_bindings(directory: str) -> bool:
    return any(entry.endswith(".toml") for entry in loading.entries(directory))


def _rebound(record: Record, binding: Target) -> Record:
    """The record with its binding as read at its new place. Its relative paths differ there, and that is no edit."""
    old = record.intent.wanted
    if old is None or old.digest == binding.digest:
        return record
    admitted, attempt = record.releases.admitted, record.intent.attempt
    if admitted and admitted.target.digest == old.digest:
        target = replace(admitted.target, file=binding.file, digest=binding.digest, binding=binding.binding)
        admitted = replace(admitted, target=target)
    if attempt and attempt.digest == old.digest:
        attempt = replace(attempt, digest=binding.digest)
    intent = replace(record.intent, wanted=binding, attempt=attempt)
    return record.replacing(intent, replace(record.releases, admitted=admitted))
