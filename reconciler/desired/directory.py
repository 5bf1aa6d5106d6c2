"""The bindings directory as a whole: which targets are wanted, and which files are rejected."""

import fcntl
import os
import signal
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from reconciler.desired import claims, ordering, to_target
from reconciler.desired.document import Document
from reconciler.desired.problems import WHOLE_FILE, Finding, Problem, RejectedFile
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


class Directory:
    """Remembers each file's verdict, so that a scan parses only what changed."""

    def __init__(self, path: str, run_as: str | None = None) -> None:
        self.path = path
        self.run_as = run_as
        self.entries: dict[str, Entry] = {}
        self.error: Problem | None = None
        self.unfinished: set[str] = set()
        self._taken = claims.Claims()
        self._accepted: dict[str, Target] = {}
        self._needed: set[str] = set()

    def scan(self, names: Iterable[str] | None = None) -> dict[str, Entry | None]:
        """Look at all files, or only the named ones. Gives each that changed, with what it held before."""
        error_before, changed = self.error, dict[str, Entry | None]()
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
                before = self.entries.get(file := f"{self.path}/{name}")
                self._refresh(file)
                if self.entries.get(file) is not before and self.entries.get(file) != before:
                    changed[file] = before
        return changed if self.error == error_before else {self.path: None}

    def amend(self, changed: Mapping[str, Entry | None], known: Container[str]) -> dict[str, Desired] | None:
        """What `resolve` would change, if the files concern no other target. It takes no time for the rest."""
        found = {}
        for file, before in changed.items():
            target = self.entries[file].target if file in self.entries else None
            if target is None or not self._accepted or any(self._taken.conflicts(target)):
                return None
            earlier = self._accepted.get(target.name)
            edited = before and earlier and before.target is earlier and earlier.dependencies == target.dependencies
            # Only a stateful target can be a renamed one, and only one with needs can close a cycle.
            entangled = target.stateful or target.source or target.dependencies
            added = not (before or earlier or target.name in known or entangled)
            if not (edited or added):
                return None
            self._accepted[target.name] = target
            self._taken.add(target)
            found[target.name] = Desired("present", target, needed=target.name in self._needed)
        return found

    def is_unfinished(self, file: str) -> bool:
        return os.path.basename(file) in self.unfinished

    def resolve(self, records: Mapping[str, Record]) -> Resolution:
        result = Resolution(rejected=[self.error] if self.error else [])
        problems = {file: list(entry.problems) for file, entry in self.entries.items() if entry.problems}
        orphans = self._orphans(records)
        accepted = self._accept(records, orphans, problems)
        for file in sorted(problems):
            result.rejected += problems[file]
        bound = sum(record.intent.wanted is not None for record in records.values())
        vanished = self.error is not None or (not self.entries and bound > 1)
        # A rejected file stands for the target that it names, and for the one it last held.
        standing = {self._intended(file): file for file in problems}
        for file in problems:
            held = self.entries[file].target
            standing |= {orphan.name: file for orphan in orphans if held and _is_renamed(orphan, held)}
        for name, record in records.items():
            own = record.intent.wanted.file if record.intent.wanted else None
            excuse = own if own in problems else standing.get(name)
            if excuse:
                result.desired[name] = Desired("rejected", rejection=str(problems[excuse][0]))
            else:
                result.desired[name] = Desired("vanished" if vanished else "absent")
        result.desired |= {name: Desired("present", target) for name, target in accepted.items()}
        self._needed = {need.target for target in accepted.values() for need in target.dependencies if need.target}
        for name in self._needed & result.desired.keys():
            result.desired[name] = replace(result.desired[name], needed=True)
        return result

    def targets(self) -> dict[str, Target | None]:
        """By name. A file that is invalid has none."""
        return {self._intended(file): entry.target for file, entry in self.entries.items()}

    def _accept(
        self, records: Mapping[str, Record], orphans: list[Target], problems: dict[str, list[Problem]]
    ) -> dict[str, Target]:
        taken = self._taken = claims.Claims()
        for record in records.values():
            if holder := record.current_target():
                taken.add(holder, record.routing.listeners)
            if record.intent.wanted and not record.intent.takedown:
                taken.add(record.intent.wanted)
        owned = {record.intent.wanted.file for record in records.values() if record.intent.wanted}
        accepted: dict[str, Target] = {}
        for file in sorted(self.entries, key=lambda file: (file not in owned, file)):
            entry = self.entries[file]
            if entry.target is None:
                continue
            known = records.get(entry.target.name)
            unchanged = known and known.intent.wanted == entry.target and not known.intent.takedown
            findings = [] if unchanged else self._objections(entry.target, accepted, taken, known, orphans)
            if findings:
                problems[file] = entry.document.place(findings)
            else:
                accepted[entry.target.name] = entry.target
                if not unchanged:
                    taken.add(entry.target)
        for cycle in ordering.cycles(ordering.needs(accepted.values())):
            for name in cycle[1:]:
                member = accepted.pop(name)
                problems[member.file] = self.entries[member.file].document.place([ordering.finding(member, cycle)])
        self._accepted = accepted
        return accepted

    def _objections(
        self,
        target: Target,
        accepted: dict[str, Target],
        taken: claims.Claims,
        record: Record | None,
        orphans: list[Target],
    ) -> list[Finding]:
        earlier = accepted.get(target.name) or (record.intent.wanted if record else None)
        if earlier and earlier.file != target.file and self._still_claims(earlier):
            return [claims.namesake(earlier, target)]
        for orphan in orphans if not (record and record.launches.serial) else ():
            if _is_renamed(orphan, target):
                cause = f"this is the stateful {orphan.name} under a new name, so it would start with no state"
                fix = f'set target = "{orphan.name}" to keep the state, or take {orphan.name} down first'
                return [Finding(("target",), cause, fix)]
        return list(taken.conflicts(target))

    def _still_claims(self, target: Target) -> bool:
        entry = self.entries.get(target.file)
        return entry is not None and (entry.target is None or entry.target.name == target.name)

    def _orphans(self, records: Mapping[str, Record]) -> list[Target]:
        """The stateful targets whose files have gone."""
        stateful = (each for each in records.values() if any(target.stateful for target in each.targets()))
        return [
            each.intent.wanted
            for each in stateful
            if each.intent.wanted and not each.intent.takedown and not self._still_claims(each.intent.wanted)
        ]

    def _intended(self, file: str) -> str:
        target = self.entries[file].target
        return target.name if target else to_target.default_name(file)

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
                document.reject_if_any(
                    [Finding(WHOLE_FILE, "it is still being written", "it is read once it is closed")]
                )
            self.entries[file] = Entry(stamp, document, to_target.load(document, self.run_as))
        except RejectedFile as rejection:
            self.entries[file] = Entry(stamp, document, problems=rejection.problems)


def _is_renamed(old: Target, new: Target) -> bool:
    program = (old.command, old.directory, old.source) == (new.command, new.directory, new.source)
    return old.digest == new.digest or (program and (new.stateful or new.source is not None))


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
