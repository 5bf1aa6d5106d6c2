"""Reads a home's records, and checks the store's word against the disk before anything is decided on it.

`load` changes nothing, so that `status` and the dry run see what a loop would. The loop then calls `settle`.
"""

import contextlib
import os
import re
from dataclasses import dataclass, field

from reconciler.diff import lost_records
from reconciler.drivers import Drivers
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.keeper.layout import Layout
from reconciler.linux import clock, disk, processes
from reconciler.model.events import EventKind, Note
from reconciler.model.facts import LeaseFile
from reconciler.model.record import Launch, Record, Takedown
from reconciler.observed import leases, receipts, state, writers
from reconciler.observed.gateways import Gateway
from reconciler.store import origin, record_files
from reconciler.store.database import Store
from reconciler.store.record_files import Saved
from reconciler.wording import short


@dataclass
class Loaded:
    records: dict[str, Record]
    damaged: dict[str, str]
    clock: clock.Clock
    original: str | None = None
    """The home that this one is a copy of."""
    corrections: dict[str, Saved] = field(default_factory=dict)
    """What the store has to be told."""

    def correct(self, record: Record, message: str) -> None:
        earlier = self.corrections.get(record.name, Saved(record, 0))
        notes = (*earlier.notes, Note(EventKind.RESTORED, message))
        self.records[record.name] = record
        self.corrections[record.name] = Saved(record, self.clock.time(), notes, earlier.replies)


def load(home: Home, store: Store) -> Loaded:
    stored, stored_at, filed_at = store.records(), store.times(), record_files.times(home)
    resumed = store.clock(max(filed_at.values(), default=0), record_files.clock_offset(home))
    loaded = Loaded(stored.whole, stored.damaged, resumed)
    for name, at in filed_at.items():
        newer = name not in loaded.damaged and (name not in stored_at or at > stored_at[name])
        if newer and (saved := record_files.read(home, name)):
            loaded.corrections[name] = saved
            loaded.correct(saved.record, "the store was behind, so its record is taken from its own file")
    loaded.original = _original(home, loaded)
    if loaded.original:
        for record in list(loaded.records.values()):
            shares = any(state.places_outside(home.path, f"{home.target(record.name)}/state").values())
            copy = lost_records.transplant(record, loaded.clock.time(), alive=(), beside_original=True, shares=shares)
            loaded.correct(copy, transplant_message(copy, loaded.original))
    else:
        for name in {*loaded.records, *entries(home.targets)} - loaded.damaged.keys():
            _check_against_disk(home, loaded, loaded.records.get(name) or Record(name))
    return loaded


def settle(home: Home, store: Store, loaded: Loaded, bindings: str) -> None:
    """Make the home agree with what was loaded. The caller holds its lock."""
    if loaded.original:
        _disown(home)
    filed_at, stored_at = record_files.times(home), store.times()
    # A full disk must not keep the loop from supervising. What is not saved now is worked out again next time.
    with contextlib.suppress(Refusal, OSError):
        for saved in loaded.corrections.values():
            record_files.write(home, saved, durable=True)
        for name in loaded.records.keys() - filed_at.keys() - loaded.corrections.keys():
            record_files.write(home, Saved(loaded.records[name], stored_at[name]), durable=False)
        record_files.write_clock(home, loaded.clock.offset)
        if origin.read(home) != (here := origin.Origin(home.path, bindings)):
            disk.write(home.origin, here.as_json(), 0o600, durable=True)
        for saved in loaded.corrections.values():
            store.save(saved.record, saved.at, saved.notes, saved.replies)
        store.remember(bindings=bindings, boot=clock.boot_id(), offset=repr(loaded.clock.offset))


def transplant_message(copy: Record, original: str) -> str:
    if copy.intent.takedown is Takedown.SHARED:
        return f"it stays down, as it shares files with the home {original}; `reconcile up {copy.name}` starts it"
    return f"this home is a copy of {original}, so none of that one's processes are its own"


def living(home: Home, launches: list[Launch]) -> set[str]:
    """The ids of the launches that may be running."""
    drivers = Drivers(home)
    return {launch.id for launch in launches if drivers.may_be_running(launch)}


def leases_of(home: Home, name: str, launches: list[Launch]) -> list[LeaseFile]:
    return [lease for launch in launches if (lease := leases.read(home.lease(name, launch.workload)))]


def with_strays(home: Home, record: Record, now: float) -> Record:
    """The record with any launches that are on disk and that it does not know. With none, the very same record."""
    strays = receipts.of_target(home, record.name, besides=record.launches.all)
    if not strays:
        return record
    alive, held = living(home, strays + record.launches.all), leases_of(home, record.name, strays)
    return lost_records.with_strays(record, strays, alive, held, now)


def _check_against_disk(home: Home, loaded: Loaded, stored: Record) -> None:
    record = with_strays(home, stored, loaded.clock.time())
    if record is not stored:
        loaded.correct(record, "the store did not know of every launch on disk")
    if _may_be_outdated(home, record):
        loaded.correct(
            record.replacing(record.state.with_known_writer(lost_records.UNVERIFIED)),
            "the store does not know of every release",
        )


def _may_be_outdated(home: Home, record: Record) -> bool:
    """Whether state that has no writer file yet lies beside a release that the record has never heard of."""
    target = record.releases.admitted.target if record.releases.admitted else None
    if target is None or not target.stateful or record.state.known_writer:
        return False
    directory = os.path.dirname(home.release(record.name, target.workload, "any"))
    on_disk = {short(entry) for entry in entries(directory) if re.fullmatch(r"(sha256-)?[0-9a-f]{12,}", entry)}
    unknown = on_disk - {short(release) for release in record.releases.directories}
    return bool(unknown) and writers.observe(home, target).writer is None


def _original(home: Home, loaded: Loaded) -> str | None:
    """The home that this one was copied from, if that still exists."""
    known = origin.read(home)
    candidates = [known.path] if known else _homes_of_processes(home, loaded)
    return next((path for path in candidates if origin.is_another_home(path, home)), None)


def _homes_of_processes(home: Home, loaded: Loaded) -> list[str]:
    """For a home that does not say where it was: the homes in which the processes that it names are working."""
    launches = [launch for record in loaded.records.values() for launch in record.launches.all]
    drivers = Drivers(home)
    named = [process for launch in launches if (process := drivers.of(launch).main_process(launch))]
    named += filter(None, (Gateway(f"{home.gateways}/{key}").master() for key in entries(home.gateways)))
    homes = []
    for process in named:
        with contextlib.suppress(OSError):
            if processes.alive(process):
                homes += re.findall(r"^(.*)/(?:targets|gateways)/", os.readlink(f"/proc/{process.pid}/cwd"))
    return homes


def _disown(home: Home) -> None:
    """Remove from a copy all that names the original's processes."""
    disk.remove(home.gateways)
    disk.remove(Layout(home.path).directory)
    for name in entries(home.targets):
        disk.remove(home.launches(name))
        disk.remove(f"{home.target(name)}/lease")
    for name in entries(f"{home.path}/builds"):
        for work in entries(home.builds(name)):
            disk.remove(f"{home.builds(name)}/{work}/step.json")


def entries(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []
