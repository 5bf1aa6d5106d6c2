"""Where each target's data lies, and which targets share it.

A place that a binding names is kept under its absolute path, even if it lies in the home, as the binding
will name the same path after a restore. The default state, and what it links to in the home, moves with the home.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from reconciler.backup.archive import HOME, OUTSIDE, Outside
from reconciler.home import Home
from reconciler.linux.paths import is_within
from reconciler.model.record import Record
from reconciler.model.target import Target
from reconciler.observed import state, writers
from reconciler.store import loading, schema

RECONCILERS = {
    *("builds", "gateways", "keeper", "keys", "records", "targets", "users"),
    *("challenge.spare", "loop.lock", "loop.sock", "origin.json", "settings.toml"),
    *("store.sqlite", "store.sqlite-shm", "store.sqlite-wal"),
    *map(os.path.basename, schema.saved_copies(Home("."))),
}
"""What the reconciler itself keeps at the top of a home."""
TRANSIENT = ("launches", "lease")
"""What belongs to a target's running processes."""
SAVED_ANYWAY = ("releases", "manifests", "logs")
"""What is saved with a target's own files, and is no app's data."""


@dataclass
class Data:
    """All that one target's app may write to, and the writer files."""

    members: dict[str, str] = field(default_factory=dict)
    """For each member's name, its real path."""
    outside: set[Outside] = field(default_factory=set)
    inside: set[str] = field(default_factory=set)
    """The members that move with the home."""
    left_out: set[str] = field(default_factory=set, compare=False)


class Places:
    def __init__(self, home: Home, records: Iterable[Record]) -> None:
        self._home, self._real_home = home, os.path.realpath(home.path)
        self._in_use = {record.name: self._roots_in_use(record) for record in records}
        self._data: dict[str, Data] = {}

    def find(self, record: Record) -> Data:
        """Look for the target's data as it is now."""
        name, data = record.name, Data()
        self._in_use[name] = self._roots_in_use(record)
        default = f"{self._home.target(name)}/state"
        states = {*record.state.roots, *(target.workload.state_root for target in versions(record))}
        others = {path for target in versions(record) for path in target.workload.sandbox.read_write_paths}
        if not self._is_anothers(name, default):
            for path in (default, writers.name_beside(default)):
                directory, entry = os.path.split(path)
                data.members[f"{HOME}/targets/{name}/{entry}"] = f"{os.path.realpath(directory)}/{entry}"
            self._add_root(data, name, default, is_named=False, is_state=True)
        for root in sorted(filter(None, states | others)):
            if not self._is_anothers(name, root):
                self._add_root(data, name, os.path.normpath(root), is_named=True, is_state=root in states)
        data.members = {member: path for member, path in data.members.items() if os.path.lexists(path)}
        self._data[name] = data
        return data

    def sharers(self, name: str) -> list[str]:
        """The target, and every other that may write to any of its data."""
        own = self._data[name].members.values()
        return [
            other
            for other, data in self._data.items()
            if any(
                is_within(ours, theirs) or is_within(theirs, ours) for ours in own for theirs in data.members.values()
            )
        ]

    def in_home(self) -> set[str]:
        """The data that lies in the home, by the names that it would have among the home's own files."""
        paths = (path for data in self._data.values() for path in data.members.values())
        return {HOME + path.removeprefix(self._real_home) for path in paths if is_within(path, self._real_home)}

    def strays(self, saved: Iterable[str]) -> Iterator[str]:
        """What lies in the home, and is neither the reconciler's, nor a target's data, nor among the `saved` paths."""
        known = {path for data in self._data.values() for path in data.members.values()}
        known |= {*map(os.path.realpath, saved), *(f"{self._real_home}/{entry}" for entry in RECONCILERS)}
        pending = [self._real_home]
        while pending:
            directory = pending.pop()
            for path in {f"{directory}/{entry}" for entry in loading.entries(directory)} - known:
                if os.path.islink(path) and os.path.realpath(path) in known:
                    continue
                if any(is_within(each, path) for each in known):
                    pending.append(path)
                elif not path.endswith(("/lost+found", ".new")) and os.path.lexists(path):
                    yield path

    def _add_root(self, data: Data, name: str, root: str, *, is_named: bool, is_state: bool) -> None:
        """Add a directory that the app is given, and what its symlinks lead to."""
        if not os.path.exists(root):
            return
        top = os.path.realpath(root)
        for place in self._reachable(top, name, data.left_out):
            if is_within(place, self._real_home) and not is_named:
                member = HOME + place.removeprefix(self._real_home)
                data.inside.add(member)
            else:
                # A root keeps the name that the binding knows it by. A link's text is restored as it is.
                known_as = root if is_named and place == top else place
                member = f"{OUTSIDE}{known_as}"
                data.outside.add(Outside(known_as, name, "data"))
            data.members[member] = place
            if is_state and place == top:
                data.members[writers.name_beside(member)] = writers.name_beside(place)

    def _reachable(self, top: str, name: str, left_out: set[str]) -> list[str]:
        """`top`, and each place that it links to and that has its owner or group. Others are not entered."""
        owner, pending = os.stat(top), [top]
        places: list[str] = []
        while pending:
            place = pending.pop()
            if any(is_within(place, each) for each in places) or self._is_saved_anyway(place):
                continue
            try:
                found = os.stat(place)
            except OSError:
                continue  # The link leads nowhere, or where the app cannot go either.
            is_the_apps = found.st_uid == owner.st_uid != 0 or found.st_gid == owner.st_gid
            if self._is_the_reconcilers(place):
                left_out.add(f"{place}, which the data of {name} leads to, as it is the reconciler's own")
            elif is_the_apps and (stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode)):
                places.append(place)
                pending += sorted(set(_destinations(place)), reverse=True)
            elif stat.S_ISDIR(found.st_mode):
                left_out.add(f"{place}, which a symlink of {name} leads to, as it has another owner")
        return places

    def _roots_in_use(self, record: Record) -> set[str]:
        """The real paths of the directories that its binding gives it now."""
        targets = [*record.targets(), record.intent.wanted] if record.intent.wanted else []
        roots = [self._home.state(target) for target in targets if target.state]
        roots += [path for target in targets for path in target.workload.sandbox.read_write_paths]
        return set(map(os.path.realpath, roots))

    def _is_anothers(self, name: str, root: str) -> bool:
        """Whether the target no longer uses the directory and another does, as after a rename."""
        real = os.path.realpath(root)
        is_taken = any(real in roots for roots in self._in_use.values())
        return is_taken and real not in self._in_use[name]

    def _parts(self, place: str) -> list[str]:
        return os.path.relpath(place, self._real_home).split("/")

    def _is_saved_anyway(self, place: str) -> bool:
        parts = self._parts(place)
        return parts[0] == "targets" and len(parts) > 2 and parts[2] in SAVED_ANYWAY

    def _is_the_reconcilers(self, place: str) -> bool:
        parts = self._parts(place)
        if parts[0] == "targets":
            return len(parts) <= 2 or parts[2] in TRANSIENT
        return parts[0] == "." or parts[0] in RECONCILERS


def versions(record: Record) -> list[Target]:
    return [
        *(release.target for release in record.releases.kept),
        *record.targets(),
        *filter(None, [record.intent.wanted]),
    ]


def operators_files(record: Record) -> set[str]:
    """The secrets, certificates and identities that any version of the target names."""
    paths: set[str | None] = set()
    for target in versions(record):
        paths |= {*target.secret_files.values(), target.identity.private_store, target.identity.anchor_store}
        for certificate in (listener.certificate for listener in target.listeners if listener.certificate):
            paths |= {certificate.chain, certificate.key}
    return {os.path.normpath(path) for path in paths if path}


def _destinations(top: str) -> Iterator[str]:
    """Where the tree's symlinks lead. Its files are only listed, as the app may be paused meanwhile."""
    pending = [top]
    while pending:
        # What has gone meanwhile needs no copy, and the copy itself fails on what cannot be read.
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield from _destination(entry.path)
                elif entry.is_dir():
                    pending.append(entry.path)


def _destination(link: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        destination = os.path.realpath(link)
        if not any(f"{path}/".startswith(state.KERNEL_PATHS) for path in (os.readlink(link), destination)):
            yield destination
