"""The commands that work on files alone."""

import json
import sys
from typing import Any

import click

from reconciler import wording
from reconciler.cli import base, text


@base.command
@click.argument("paths", nargs=-1)
@click.option("--base", "ref", metavar="REF", help="Also explain what the recipes' changes since this commit will do.")
@click.option("--github", is_flag=True, envvar="GITHUB_ACTIONS", help="Print GitHub annotations, as in Actions.")
def check(paths: tuple[str, ...], ref: str | None, github: bool) -> None:
    """Validate the recipes and bindings under PATHS, offline. Exits 1 on an error or a breaking change.

    \b
    Examples:
      reconcile check
      reconcile check deployment/ ../ops/bindings --base origin/main
    """
    from reconciler import check as checker

    found = checker.check(paths or (base.given("bindings") or ".",), ref)
    base.emit(found, _annotate if github else _render)
    sys.exit(0 if found["ok"] else 1)


@base.command
@click.argument("kind", type=click.Choice(["binding", "recipe", "settings"]), required=False)
def schema(kind: str | None) -> None:
    """Print JSON Schema for editors: one that takes a binding or a recipe, or the one for KIND."""
    from reconciler.desired import display

    click.echo(json.dumps(display.schema(kind), indent=2))


def _render(found: dict[str, Any]) -> None:
    lines = [text.problem(each) for each in found["rejected"]]
    lines += [f"{text.relative(note['file'])}: note: {note['message']}" for note in found["notes"]]
    for change in found["changes"]:
        label = click.style("breaking", fg=text.BAD, bold=True) if change["breaking"] else change["kind"]
        lines.append(f"{text.relative(change['file'])}: {label}: {change['target']}: {change['message']}")
    text.echo("\n".join([*lines, _summary(found)]))


def _annotate(found: dict[str, Any]) -> None:
    def escape(value: str, also: str = "") -> str:
        return "".join(f"%{ord(each):02X}" if each in f"%\r\n{also}" else each for each in value)

    changes = [("error" if change["breaking"] else "notice", change) for change in found["changes"]]
    kinds = [("error", each) for each in found["rejected"]] + [("notice", each) for each in found["notes"]] + changes
    for level, each in kinds:
        place = f"file={escape(text.relative(each['file']), ':,')},line={each.get('line', 1)}"
        click.echo(f"::{level} {place}::{escape(each['message'])}")
    click.echo(_summary(found))


def _summary(found: dict[str, Any]) -> str:
    breaking = sum(change["breaking"] for change in found["changes"])
    counts = [
        wording.count(len(found["rejected"]), "error"),
        *([wording.count(breaking, "breaking change")] if breaking else []),
    ]
    return f"{wording.count(found['checked'], 'file')} checked: {', '.join(counts)}"
