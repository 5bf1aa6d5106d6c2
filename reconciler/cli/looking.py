"""The commands that only look."""

from typing import Any

import click

from reconciler.cli import base, statuses, text
from reconciler.errors import Refusal, unknown_target
from reconciler.loop import control
from reconciler.loop.context import Context


@base.command
@click.argument("target", required=False)
def status(target: str | None) -> None:
    """Show what is, and why. With TARGET, everything about that one."""
    found = read_status(base.current())
    if target is None:
        base.emit(found, statuses.table)
    elif target in found["targets"]:
        one = found | {"targets": {target: found["targets"][target]}}
        base.emit(one, lambda _: text.echo(statuses.detail(target, found["targets"][target], found)))
    else:
        raise Refusal(unknown_target(target, found["targets"]))


def read_status(context: Context) -> dict[str, Any]:
    if live := control.call(context.home, control.REPORT):
        return live
    from reconciler.loop import session

    return session.status(context)
