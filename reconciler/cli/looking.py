"""The commands that only look."""

import contextlib
import dataclasses
import json
import sys
import time
from typing import Any

import click

from reconciler import control, wording
from reconciler.cli import base, statuses, text
from reconciler.errors import Refusal, unknown_target
from reconciler.store.context import Context

WATCH_SECONDS = 0.5
follow_option = click.option("-f", "--follow", is_flag=True, help="Keep printing what is added.")


@base.command
@click.argument("target", required=False, shell_complete=base.target_names)
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date.")
def status(target: str | None, watch: bool) -> None:
    """Show what is, and why. With TARGET, everything about that one."""
    context = base.current()

    def look() -> str:
        found = _status(context, target)
        if base.wants_json():
            return json.dumps(found, indent=None if watch else 2)
        shown = text.inert(found)
        if not target:
            return statuses.overview(shown)
        ((name, details),) = shown["targets"].items()
        return statuses.detail(name, details, shown)

    if not watch:
        text.echo(look())
        return
    with contextlib.suppress(KeyboardInterrupt), text.screen(plain=base.wants_json()) as draw:
        while True:
            draw(look())
            time.sleep(WATCH_SECONDS)


@base.command
@click.argument("target", required=False, shell_complete=base.target_names)
@click.option("-n", "--lines", "last", default=50, type=click.IntRange(0), show_default=True, help="How many.")
@follow_option
def events(target: str | None, last: int, follow: bool) -> None:
    """Show what was done, and why. About the last 1,000 events of each target are kept."""
    from reconciler.operate import events

    found = events.events(base.current(), target, last, follow=follow)
    base.stream("events", map(dataclasses.asdict, found), text.stored_event, follow=follow)


@base.command
@click.argument("target", shell_complete=base.target_names)
def show(target: str) -> None:
    """Print TARGET's binding with its defaults. The values of its variables are masked."""
    import tomli_w

    from reconciler.operate import survey

    binding = survey.binding(base.current(), target)
    # Made printable after it is TOML, so that an escape is not escaped again and reads back as the same value.
    base.emit(binding, lambda _: click.echo(wording.printable(tomli_w.dumps(binding)), nl=False))


@base.command
def doctor() -> None:
    """Check nginx, users, permissions, ports, limits and every binding, and give the fix for each finding."""
    from reconciler.operate import doctor as checks

    def render(found: dict[str, Any]) -> None:
        width = max(len(each["subject"]) for each in found["findings"])
        colours = {"ok": text.GOOD, "warning": text.BUSY, "error": text.BAD}
        for each in found["findings"]:
            level = click.style(each["level"].ljust(7), fg=colours[each["level"]])
            text.echo(f"{level}  {each['subject'].ljust(width)}  {each['message']}")

    context = base.current()
    # Whoever may not use the home hears that once, and not from every check. The checks report any other fault.
    with contextlib.suppress(Refusal):
        context.open(writable=False).close()
    found = checks.examine(context)
    base.emit(found, render)
    sys.exit(0 if found["ok"] else 1)


def _status(context: Context, target: str | None) -> dict[str, Any]:
    found = control.call(context.home, control.REPORT)
    if found is None:
        from reconciler.operate import survey

        found = survey.status(context)
    if target and target not in found["targets"]:
        rejected = [
            text.problem(text.inert(each)) for each in found["rejected"] if each["file"].endswith(f"/{target}.toml")
        ]
        raise Refusal(click.unstyle("\n".join(rejected)) or unknown_target(target, found["targets"]))
    return found | {"targets": {target: found["targets"][target]}} if target else found
