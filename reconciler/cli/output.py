"""Prints a command's result, as JSON or as text that is safe for a terminal."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

import click

from reconciler import wording
from reconciler.cli import options

Data = TypeVar("Data")
"""Plain data: dicts, lists, strings and numbers."""


def emit(data: Data, render: Callable[[Data], None]) -> None:
    """Print the data as JSON, or have `render` print it. A renderer that uses only what it is handed is safe."""
    if options.wants_json():
        click.echo(json.dumps(data, indent=2))
    else:
        render(printable(data))


def stream(key: str, items: Iterable[Data], render: Callable[[Data], str], *, follow: bool) -> None:
    """Print each item as it comes. As JSON they make one document, under `key`, or one each when following."""
    as_json = options.wants_json()
    if as_json and not follow:
        click.echo(json.dumps({key: list(items)}, indent=2))
        return
    with contextlib.suppress(KeyboardInterrupt):
        for item in items:
            echo(json.dumps(item) if as_json else render(printable(item)))


def printable(data: Data) -> Data:
    """Return a copy of the data in which every string has its terminal controls spelt out.

    Data passes through here on its way to a renderer, and not after, as only then can the
    renderer's own colours be told from an escape in a file name, a key or an app's output.
    """
    copy: object = data
    if isinstance(data, str):
        copy = wording.printable(data)
    elif isinstance(data, dict):
        copy = {printable(key): printable(value) for key, value in data.items()}
    elif isinstance(data, list | tuple):
        copy = [printable(item) for item in data]
    return cast("Data", copy)


def echo(line: str, *, error: bool = False) -> None:
    """Print a line, with its colours only on a terminal and only if NO_COLOR is not set."""
    click.echo(line, err=error, color=False if os.environ.get("NO_COLOR") else None)
