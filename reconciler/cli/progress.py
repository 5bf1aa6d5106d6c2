"""What the loop does, as it does it: log lines, and on a terminal a live line for each wait."""

import contextlib
import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reconciler import wording
from reconciler.cli import text
from reconciler.model.actions import Note

MAX_LIVE_LINES = 10


@dataclass(frozen=True)
class Progress:
    tell: Callable[[str, Note], None]
    tick: Callable[[dict[str, Any]], None] | None = None


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return wording.printable(super().format(record))


# The loop logs an unexpected error with its traceback, which may quote anything. All who run a loop import this.
if logging.lastResort:
    logging.lastResort.setFormatter(_PrintableFormatter())


def log(target: str, note: Note, *, as_json: bool = False) -> None:
    line = {"time": time.time(), "target": target or None, "kind": note.kind, "message": note.message}
    # The loop outlives whoever was reading its output.
    with contextlib.suppress(OSError):
        text.echo(json.dumps(line) if as_json else _line(target, note))


@contextlib.contextmanager
def unblocking(tell: Callable[[str, Note], None]) -> Iterator[Callable[[str, Note], None]]:
    """A reader that stalls must not stall the loop. Lines that do not fit are still in `events`."""
    lines: queue.Queue[tuple[str, Note] | None] = queue.Queue(10_000)

    def put(line: tuple[str, Note] | None) -> None:
        with contextlib.suppress(queue.Full):
            lines.put_nowait(line)

    def drain() -> None:
        while line := lines.get():
            tell(*line)

    writer = threading.Thread(target=drain, daemon=True)
    writer.start()
    try:
        yield lambda target, note: put((target, note))
    finally:
        put(None)
        writer.join(2)
    if writer.is_alive():
        os._exit(0)  # An orderly exit would wait for the stalled stream.


@contextlib.contextmanager
def showing(*, quiet: bool, only: set[str] | None = None) -> Iterator[Progress]:
    if quiet:
        yield Progress(lambda target, note: None)
    elif not sys.stdout.isatty():
        yield Progress(lambda target, note: log(target, _brief(note)), _Waits(only).tick)
    else:
        from rich.console import Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        with Live(Group(), transient=True, refresh_per_second=10) as live:
            spinners: dict[str, Spinner] = {}

            def tick(status: dict[str, Any]) -> None:
                waits = _waits(status, only)
                for name, line in waits.items():
                    spinners.setdefault(name, Spinner("dots")).update(
                        text=Text(line, overflow="ellipsis", no_wrap=True)
                    )
                live.update(Group(*(spinners[name] for name in list(waits)[:MAX_LIVE_LINES])))

            def tell(target: str, note: Note) -> None:
                live.console.print(Text.from_ansi(_line(target, _brief(note))), soft_wrap=True)

            yield Progress(tell, tick)


class _Waits:
    """Off a terminal, a wait gets one line once it has lasted a while, so that none is silent."""

    PATIENCE = 2.0

    def __init__(self, only: set[str] | None) -> None:
        self._only = only
        self._since: dict[tuple[str, str | None], float] = {}

    def tick(self, status: dict[str, Any]) -> None:
        for name, line in _waits(status, self._only).items():
            key = name, status["targets"][name]["phase"]
            if time.monotonic() - self._since.setdefault(key, time.monotonic()) > self.PATIENCE:
                self._since[key] = float("inf")
                log(name, Note("waiting", line.removeprefix(f"{name}: ")))


def _line(target: str, note: Note) -> str:
    return text.event(time.time(), wording.printable(target), note.kind, wording.printable(note.message))


def _brief(note: Note) -> Note:
    """The outcome that follows has the rest."""
    return Note(note.kind, note.message.partition("\n")[0])


def _waits(status: dict[str, Any], only: set[str] | None) -> dict[str, str]:
    targets = status["targets"].items()
    return {
        name: wording.printable(f"{name}: {text.wait(each)}")
        for name, each in targets
        if each["waiting_for"] and (only is None or name in only)
    }
