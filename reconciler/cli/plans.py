"""Renders the dry run."""

import itertools
from typing import Any

import click

from reconciler import wording
from reconciler.cli import text

SIGNS = {"+": text.GOOD, "-": text.BAD}


def render(plan: dict[str, Any]) -> None:
    lines = []
    for target, actions in itertools.groupby(plan["actions"], key=lambda action: action["target"]):
        lines.append(click.style(target, bold=True))
        for action in actions:
            kind = click.style(action["kind"].ljust(13), fg=text.KINDS.get(action["kind"], "cyan"))
            lines.append(f"  {kind} {action['reason']}")
            lines += [f"      {line}".rstrip() for line in _coloured(action["diff"])]
            lines += [click.style(f"      disturbs {flows}", fg=text.BUSY) for flows in action["disturbs"]]
        lines.append("")
    lines += [f"{click.style(note['target'], bold=True)}: {note['message']}" for note in plan["notes"]]
    lines += [text.problem(each) for each in plan["rejected"]]
    counts = f"{wording.count(len(plan['actions']), 'action')}, {wording.count(plan['reloads'], 'reload')}"
    idle = not (plan["pending"] or plan["rejected"] or plan["failing"])
    text.echo("\n".join([*lines, "Nothing to do." if idle else f"{counts}. Nothing was changed."]))


def _coloured(unified: str) -> list[str]:
    shown = []
    for line in unified.splitlines():
        if line.startswith("+++ "):
            shown.append(click.style(text.relative(line[4:]) if "/" in line else line[4:], dim=True))
        elif line.startswith("@@"):
            shown += ["..."] if shown[1:] else []
        elif not line.startswith("--- "):
            shown.append(click.style(line, fg=SIGNS[line[0]]) if line[0] in SIGNS else line)
    return shown
