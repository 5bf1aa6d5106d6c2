"""Small pieces of wording that several commands share."""

import datetime
import os
from typing import Any

import click

GOOD, BAD, BUSY = "green", "red", "yellow"
KINDS = {
    **dict.fromkeys(("admitted", "recovered", "incident-closed"), GOOD),
    **dict.fromkeys(("failed", "died", "rejected", "damaged", "incident-opened"), BAD),
    **dict.fromkeys(("degraded", "overdue", "aborted", "reload"), BUSY),
}


def echo(line: str, *, error: bool = False) -> None:
    click.echo(line, err=error, color=False if os.environ.get("NO_COLOR") else None)


def event(when: float, target: str, kind: str, message: str) -> str:
    stamp = click.style(f"{datetime.datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}", dim=True)
    who = f" {click.style(target, bold=True)}" if target else ""
    return f"{stamp}{who} {click.style(kind, fg=KINDS.get(kind, 'cyan'))}: {indent(message)}"


def indent(message: str) -> str:
    return message.replace("\n", "\n    ")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"


def wait(target: dict[str, Any]) -> str:
    phase, left = target["phase"], target["waiting_seconds_left"]
    limit = "" if left is None else f", {duration(left)} left"
    return f"{phase + ', ' if phase else ''}waiting for {target['waiting_for']}{limit}"


def problem(found: dict[str, Any]) -> str:
    place = f"{relative(found['file'])}:{found['line']}:"
    return f"{click.style(place, fg=BAD, bold=True)} {found['message']}"


def relative(path: str) -> str:
    inside = os.path.relpath(path)
    return path if inside.startswith("..") else inside


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
