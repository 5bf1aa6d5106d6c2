"""`reconcile --dry-run`."""

import itertools

import click

from reconciler import wording
from reconciler.cli import output, text
from reconciler.operate import preview
from reconciler.operate.plan import ActionReport, Plan
from reconciler.store.context import Context

EXIT_PENDING = 3
SIGN_COLOURS = {"+": text.GOOD, "-": text.BAD}


def print_plan(context: Context, *, exit_code: bool) -> int:
    """Print the plan, and return the exit status. With `exit_code`, pending changes have a status of their own."""
    plan = preview.preview(context)
    output.emit(plan, _render)
    if plan["rejected"] or plan["failing"]:
        return 1
    return EXIT_PENDING if exit_code and plan["pending"] else 0


def _render(plan: Plan) -> None:
    lines = []
    for target, actions in itertools.groupby(plan["actions"], key=lambda action: action["target"]):
        lines.append(click.style(target, bold=True))
        for action in actions:
            lines += _action_lines(action)
        lines.append("")
    lines += [f"{click.style(note['target'], bold=True)}: {note['message']}" for note in plan["notes"]]
    lines += [text.problem(problem) for problem in plan["rejected"]]
    if plan["pending"] or plan["rejected"] or plan["failing"]:
        counts = f"{wording.count(len(plan['actions']), 'action')}, {wording.count(plan['reloads'], 'reload')}"
        lines.append(f"{counts}. Nothing was changed.")
    else:
        lines.append("Nothing to do.")
    output.echo("\n".join(lines))


def _action_lines(action: ActionReport) -> list[str]:
    kind = click.style(action["kind"].ljust(13), fg=text.event_colour(action["kind"]))
    lines = [f"  {kind} {action['reason']}"]
    lines += [f"      {line}".rstrip() for line in _diff_lines(action["diff"])]
    lines += [click.style(f"      disturbs {flows}", fg=text.BUSY) for flows in action["disturbs"]]
    return lines


def _diff_lines(unified_diff: str) -> list[str]:
    """Colour a unified diff, with the file named once and `...` between its hunks."""
    lines = []
    for line in unified_diff.splitlines():
        if line.startswith("--- "):
            continue
        if line.startswith("+++ "):
            name = line.removeprefix("+++ ")
            lines.append(click.style(text.relative(name) if "/" in name else name, dim=True))
        elif line.startswith("@@"):
            if len(lines) > 1:
                lines.append("...")
        elif colour := SIGN_COLOURS.get(line[:1]):
            lines.append(click.style(line, fg=colour))
        else:
            lines.append(line)
    return lines
