"""`reconcile expire`."""

import click

from reconciler.cli import options


@options.command
@click.argument("target", shell_complete=options.target_names)
def expire(target: str) -> None:
    """End TARGET's current phase as its deadline would."""
    from reconciler.cli import requests
    from reconciler.model.facts import Request

    requests.ask_and_exit(Request("expire"), [target])
