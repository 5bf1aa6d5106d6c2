"""`reconcile logs`. It needs only the files under the home, so it also works when the store is lost."""

import contextlib
import heapq
import itertools
import math
import operator
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal, unknown_target
from reconciler.home import Home
from reconciler.keeper import direct, segments
from reconciler.keeper.layout import Layout, entries, pipe_of
from reconciler.model.record import Record
from reconciler.observed import gateways, output
from reconciler.observed.gateways import Gateway
from reconciler.operate.loglines import AccessLog, Line, OutputLog
from reconciler.store.context import Context

DEFAULT_LINES = 100
POLL_SECONDS = 0.1
MAX_FOLLOWED = 20
"""Beyond this many, launches that have ended are let go."""
FILE_TIME_ERROR = 0.05
"""The kernel dates files by a coarser clock than the keeper's."""


@dataclass(frozen=True)
class Query:
    target: str
    last: int | None = None
    since: float | None = None
    previous: bool = False
    access: bool = False
    follow: bool = False


def show(context: Context, query: Query) -> Iterator[Line]:
    """The lines that were asked for, the oldest first. Following takes in new launches and builds too."""
    logs = _TargetLogs(context.home, _record(context, query.target))
    is_bounded = query.last is not None or query.since is not None
    if query.access:
        groups = [logs.requests()]
    elif query.previous:
        groups = [[logs.previous()]]
    elif is_bounded:
        groups = [logs.build, logs.launches]
    else:
        groups = [[source] for source in logs.current()]
    followed = (groups[0] if query.access else logs.current()) if query.follow else []
    try:
        for source in followed:
            source.follow()
        last = query.last if is_bounded else DEFAULT_LINES
        yield from _in_order(_last_lines(group, last, query.since) for group in groups)
        while query.follow:
            time.sleep(POLL_SECONDS)
            for source in [] if query.access else logs.arrivals():
                source.follow(from_start=True)
                followed.append(source)
            ended = [source for source in followed[:-MAX_FOLLOWED] if not logs.may_grow(source)]
            added = _in_order(source.added() for source in followed)
            yield from (line for line in added if query.since is None or line.order >= query.since)
            for source in ended:
                source.close()
                followed.remove(source)
    finally:
        for source in followed:
            source.close()


class _TargetLogs:
    def __init__(self, home: Home, record: Record) -> None:
        self._home, self._record = home, record
        self._secrets = output.secrets_in(home, record)
        self._seen: set[str] = set()
        sources = self.arrivals()
        self.build = [source for source in sources if source.name == "build"]
        self.launches = [source for source in sources if source.name != "build"]
        self._unread = sources

    def arrivals(self) -> list[OutputLog]:
        """The logs that are new since the last call, in the order in which they were begun."""
        directory = self._home.logs(self._record.name)
        with contextlib.suppress(FileNotFoundError):
            names = {name.partition(".")[0] for name in os.listdir(directory)} - self._seen
            logs = {name: f"{directory}/{name}.log" for name in names if name == "build" or name.isdecimal()}
            self._seen |= names
            return [
                OutputLog(name if name == "build" else f"launch {name}", logs[name], self._secrets)
                for name in sorted(logs, key=lambda name: (_begun(logs[name]), len(name), name))
            ]
        return []

    def current(self) -> list[OutputLog]:
        """The last build, the launches that run, and the newest two, of which the first may be one that crashed."""
        return self.build + [each for each in self.launches if each in self.launches[-2:] or self.may_grow(each)]

    def may_grow(self, source: OutputLog) -> bool:
        recorded = (self._home.log(self._record.name, launch) for launch in self._record.launches.all)
        has_pipe = os.path.exists(pipe_of(source.path))
        return has_pipe or source.name == "build" or source.path in recorded

    def previous(self) -> OutputLog:
        """The newest launch but the one that serves or, if none does, the one before the newest."""
        if running := self._record.launches.serving:
            serving = self._home.log(self._record.name, running.launch)
            earlier = [source for source in self.launches if source.path != serving]
        else:
            earlier = self.launches[:-1] or [source for source in self.launches if not self.may_grow(source)]
        if not earlier:
            raise Refusal(f"{self._record.name} has no log of a previous launch; leave out --previous")
        return earlier[-1]

    def requests(self) -> list[OutputLog]:
        name, sources = self._record.name, list[OutputLog]()
        for gateway in map(Gateway, direct.gateways(Layout(self._home.path))):
            owners = {claim: gateway.owner(claim) for claim in gateway.names()}
            claimed = {claim: os.stat(gateway.claim(claim)).st_mtime for claim in owners if owners[claim] == name}
            if claimed and "access_log" in (gateways.fragment_in(f"{gateway.path}/route.conf") or ""):
                is_alone = len(claimed) == len(owners)
                sources.append(AccessLog(gateway.access_log, self._all_secrets, claimed, is_alone=is_alone))
        if not sources:
            raise Refusal(f"{name} has no access log: {_why_no_access_log(self._record)}")
        return sources

    def _all_secrets(self) -> set[str]:
        """Those of every launch so far, as one may begin while its requests are being followed."""
        self._unread += self.arrivals()
        for source in list(self._unread):
            if (stored := output.stored_secrets(source.path)) is not None:
                self._secrets = self._secrets | stored
                self._unread.remove(source)
        return self._secrets


def _last_lines(sources: list[OutputLog], last: int | None, since: float | None) -> list[Line]:
    """The last lines of all these logs together. Logs that are too old to hold any are not opened."""
    found: list[list[Line]] = []
    count, floor = 0, -math.inf if since is None else since
    for source in sorted(sources, key=OutputLog.last_written, reverse=True):
        if last == 0 or source.last_written() + FILE_TIME_ERROR < floor:
            break
        lines = list(itertools.islice(_back_to(source, floor), last))
        found.insert(0, lines[::-1])
        count += len(lines)
        if last is not None and count >= last:
            found, count = [list(_in_order(found))[-last:]], last
            floor = found[0][0].order
    return list(_in_order(found))


def _back_to(source: OutputLog, floor: float) -> Iterator[Line]:
    for line in source.backwards():
        if line.order >= floor:
            yield line
        elif line.order < floor - source.disorder_seconds:
            return


def _in_order(logs: Iterable[Iterable[Line]]) -> Iterator[Line]:
    """Merged by time. The lines of one log keep their order, even if the clock was set back."""
    return heapq.merge(*logs, key=operator.attrgetter("order"))


def _begun(log: str) -> int:
    """Serial numbers would not do, as they can start again after the store was lost."""
    with contextlib.suppress(FileNotFoundError):
        return os.stat(segments.secrets_file(log)).st_mtime_ns
    return 0


def _why_no_access_log(record: Record) -> str:
    if any(listener.host_nginx for listener in record.routing.listeners):
        return "its route is in the host's nginx, which logs requests as its own configuration says"
    if record.routing.listeners and all(listener.driver != "http" for listener in record.routing.listeners):
        return "only http and https routes have one"
    if record.intent.wanted and record.intent.wanted.route is None:
        return "it has no route"
    return "no gateway is serving a route of it"


def _record(context: Context, target: str) -> Record:
    """An empty one if the store cannot give it, as long as the target has logs."""
    has_logs = target in entries(f"{context.home.path}/targets") and os.path.isdir(context.home.logs(target))
    try:
        with contextlib.closing(context.open(writable=False)) as store:
            if target not in (names := store.names()):
                raise Refusal(unknown_target(target, names))
            return store.records(target).whole.get(target) or Record(target)
    except (Refusal, sqlite3.Error):
        if has_logs:
            return Record(target)
        raise
