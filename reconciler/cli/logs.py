"""`reconcile logs`."""

import dataclasses

import click

from reconciler.cli import base


@base.command
@click.argument("target", shell_complete=base.target_names)
@click.option("-n", "--lines", "last", default=100, type=click.IntRange(0), show_default=True, help="Of each log.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing what is added.")
def logs(target: str, last: int, follow: bool) -> None:
    """Show the output of TARGET's app and of its last build. The values of its variables are masked."""
    from reconciler.operate import history

    def render(line: dict[str, str]) -> str:
        return f"{click.style(line['source'] + ' |', dim=True)} {line['text']}"

    found = history.logs(base.current(), target, last, follow=follow)
    base.stream("lines", map(dataclasses.asdict, found), render, follow=follow)
