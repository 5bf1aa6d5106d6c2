"""The bindings directory as a whole: which targets are wanted, and which files are rejected."""

import fcntl
import graphlib
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.desired import claims, lowering
from reconciler.desired.document import Document, Finding, Problem, Rejected
from reconciler.model.facts import Desired
from reconciler.model.record import Record
from reconciler.model.target import Target


@dataclass(frozen=True)
class Entry:
    stamp: tuple[int, ...] | None
    """None when the file must be read again even if it does not change."""
    document: Document
    target: Target | None = None
    problems: tuple[Problem, ...] = ()


@dataclass
class Resolution:
    desired: dict[str, Desired] = field(default_factory=dict)
    rejected: list[Problem] = field(default_factory=list)

    @property
    def stable_ports(self) -> set[int]:
        return {front.address.port for each in self.desired.values() if each.target for front in each.target.fronts}


class Directory:
    """Remembers each file's verdict, so that a scan parses only what changed."""

    def __init__(self, path: str, run_as: str | None = None) -> None:
        self.path = path
        self.run_as = run_as
        self.entries: dict[str, Entry] = {}
        self.error: Problem | None = None
        self.unfinished: set[str] = set()

    def scan(self, names: Iterable[str] | None = None) -> bool:
        """Look at all files, or only the named ones. Says whether anything changed."""
        before = dict(self.entries), self.error
        if names is None or self.error:
            try:
                names, self.error = {*os.listdir(self.path), *map(os.path.basename, self.entries)}, None
            except OSError as error:
                cause = f"the bindings directory cannot be read ({error.strerror})"
                self.error = Problem(self.path, 1, "", cause, "create it, or name another with --bindings")
                names, self.entries = (), {}
        for name in names:
            if name.endswith(".toml") and not name.startswith("."):
                self.unfinished.discard(name)
                self._refresh(f"{self.path}/{name}")
        return (self.entries, self.error) != before

    def is_unfinished(self, file: str) -> bool:
        return os.path.basename(file) in self.unfinished

    def resolve(self, records: Mapping[str, Record]) -> Resolution:
        result = Resolution(rejected=[self.error] if self.error else [])
        problems = {file: list(entry.problems) for file, entry in self.entries.items() if entry.problems}
        accepted = self._accept(records, problems)
        for file in sorted(problems):
            result.rejected += problems[file]
        bound = sum(record.wanted is not None for record in records.values())
        vanished = self.error is not None or (not self.entries and bound > 1)
        # A rejected file stands for the target that it names, and for the one it last held.
        standing = {self._intended(file): file for file in problems}
        for name, record in records.items():
            own = record.wanted.file if record.wanted else None
            excuse = own if own in problems else standing.get(name) or self._renamed_to(record, problems)
            if excuse:
                result.desired[name] = Desired("rejected", rejection=str(problems[excuse][0]))
            else:
                result.desired[name] = Desired("vanished" if vanished else "absent")
        result.desired |= {name: Desired("present", target) for name, target in accepted.items()}
        return result

    def in_order(self, names: Sequence[str]) -> list[list[str]]:
        """The named targets, or all, grouped so that providers come before their dependents."""
        known = {self._intended(file): entry.target for file, entry in self.entries.items()}
        chosen = set(names or known)
        needs = {name: _needs(target) & chosen if (target := known.get(name)) else set() for name in chosen}
        for cycle in list(claims.cycles(needs)):
            needs |= {name: set() for name in cycle}  # Each will be refused, with the reason.
        sorter, stages = graphlib.TopologicalSorter(needs), []
        sorter.prepare()
        while ready := sorted(sorter.get_ready()):
            stages.append(ready)
            sorter.done(*ready)
        return stages

    def _accept(self, records: Mapping[str, Record], problems: dict[str, list[Problem]]) -> dict[str, Target]:
        taken = claims.Claims()
        for record in records.values():
            if holder := next(record.targets(), record.wanted):
                taken.add(holder, record.fronts)
            if record.wanted and not record.stop:
                taken.add(record.wanted)
        owned = {record.wanted.file for record in records.values() if record.wanted}
        accepted: dict[str, Target] = {}
        for file in sorted(self.entries, key=lambda file: (file not in owned, file)):
            entry = self.entries[file]
            if entry.target is None:
                continue
            known = records.get(entry.target.name)
            unchanged = known and known.wanted == entry.target and not known.stop
            findings = [] if unchanged else self._objections(entry.target, accepted, taken, records)
            if findings:
                problems[file] = entry.document.place(findings)
            else:
                accepted[entry.target.name] = entry.target
                if not unchanged:
                    taken.add(entry.target)
        for cycle in claims.cycles({name: _needs(target) for name, target in accepted.items()}):
            for name in cycle[1:]:
                file, cause = accepted.pop(name).file, f"forms a cycle: {' -> '.join(cycle)}"
                problems[file] = self.entries[file].document.place([(("run", "needs"), cause, "break it")])
        return accepted

    def _objections(
        self, target: Target, accepted: dict[str, Target], taken: claims.Claims, records: Mapping[str, Record]
    ) -> list[Finding]:
        record = records.get(target.name)
        earlier = accepted.get(target.name) or (record.wanted if record else None)
        if earlier and earlier.file != target.file and self._still_claims(earlier):
            both = f"{os.path.basename(earlier.file)} and {os.path.basename(target.file)}"
            return [(("target",), f"the name {target.name} is claimed by both {both}", "rename one")]
        if target.stateful and not (record and record.serial):
            for other in records.values():
                if self._is_renaming(other, target):
                    cause = f"this is the stateful {other.name} under a new name, so it would start with no state"
                    fix = f'set target = "{other.name}" to keep the state, or take {other.name} down first'
                    return [(("target",), cause, fix)]
        return list(taken.conflicts(target))

    def _still_claims(self, target: Target) -> bool:
        entry = self.entries.get(target.file)
        return entry is not None and (entry.target is None or entry.target.name == target.name)

    def _is_renaming(self, record: Record, target: Target) -> bool:
        old = record.wanted
        if old is None or record.stop or not old.stateful or self._still_claims(old):
            return False
        return old.digest == target.digest or (old.command, old.directory) == (target.command, target.directory)

    def _renamed_to(self, record: Record, problems: dict[str, list[Problem]]) -> str | None:
        held = (self.entries[file].target for file in problems)
        return next((target.file for target in held if target and self._is_renaming(record, target)), None)

    def _intended(self, file: str) -> str:
        target = self.entries[file].target
        return target.name if target else lowering.stem(file)

    def _refresh(self, file: str) -> None:
        try:
            found = os.stat(file)
            stamp: tuple[int, ...] | None = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        except OSError:
            stamp = None
            if not os.path.lexists(file):
                self.entries.pop(file, None)
                return
        if stamp and file in self.entries and self.entries[file].stamp == stamp:
            return
        document = Document(file, "")
        try:
            document = Document.read(file)
            if _being_written(file):
                stamp = None
                self.unfinished.add(os.path.basename(file))
                document.require([((), "it is still being written", "it is read once it is closed")])
            self.entries[file] = Entry(stamp, document, lowering.load(document, self.run_as))
        except Rejected as rejection:
            self.entries[file] = Entry(stamp, document, problems=rejection.problems)


def _needs(target: Target) -> set[str]:
    return {dependency.target for dependency in target.dependencies if dependency.target}


def _being_written(file: str) -> bool:
    """Half a binding can be valid TOML. The kernel refuses a read lease while any writer has the file open."""
    try:
        with open(file, "rb") as source:
            # A writer that arrives during the lease raises a signal, so choose one that is ignored.
            fcntl.fcntl(source, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(source, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
