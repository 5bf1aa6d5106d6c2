"""Small pieces of wording that several commands share."""

import contextlib
import datetime
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from reconciler import wording

GOOD, BAD, BUSY = "green", "red", "yellow"
KINDS = {
    **dict.fromkeys(("admitted", "recovered", "incident-closed"), GOOD),
    **dict.fromkeys(("failed", "died", "rejected", "damaged", "incident-opened"), BAD),
    **dict.fromkeys(("degraded", "overdue", "aborted", "reload"), BUSY),
}


def inert(data: Any) -> Any:
    """A copy of plain data in which every string is printable.

    Data passes through here on its way to a renderer, and not after, as only then can the
    renderer's own colours be told from an escape in a file name, a key or an app's output.
    """
    if isinstance(data, str):
        return wording.printable(data)
    if isinstance(data, dict):
        return {inert(key): inert(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [inert(item) for item in data]
    return data


def echo(line: str, *, error: bool = False) -> None:
    click.echo(line, err=error, color=False if os.environ.get("NO_COLOR") else None)


def event(when: float, target: str, kind: str, message: str) -> str:
    stamp = click.style(f"{datetime.datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}", dim=True)
    who = f" {click.style(target, bold=True)}" if target else ""
    return f"{stamp}{who} {click.style(kind, fg=KINDS.get(kind, 'cyan'))}: {indent(message)}"


def indent(message: str) -> str:
    return message.replace("\n", "\n    ")


def stored_event(found: dict[str, Any]) -> str:
    return event(found["time"], found["target"], found["kind"], found["message"])


@contextlib.contextmanager
def screen(*, plain: bool) -> Iterator[Callable[[str], None]]:
    """Draws over the last picture on a terminal. Elsewhere it prints each picture that differs from the last."""
    if plain or not sys.stdout.isatty():
        yield functools.lru_cache(maxsize=1)(echo)
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        yield lambda picture: live.update(Text.from_ansi(picture), refresh=True)


def wait(target: dict[str, Any]) -> str:
    phase, left = target["phase"], target["waiting_seconds_left"]
    limit = "" if left is None else f", {wording.duration(left)} left"
    return f"{phase + ', ' if phase else ''}waiting for {target['waiting_for']}{limit}"


def problem(found: dict[str, Any]) -> str:
    place = f"{relative(found['file'])}:{found['line']}:"
    return f"{click.style(place, fg=BAD, bold=True)} {found['message']}"


def relative(path: str) -> str:
    inside = os.path.relpath(path)
    return wording.one_line(path if inside.startswith("..") else inside)
