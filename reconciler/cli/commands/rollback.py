"""`reconcile rollback`."""

import click

from reconciler.cli import options


@options.command
@click.argument("target", shell_complete=options.target_names)
@click.option("--accept-state", is_flag=True, help="The earlier release can read the state as it is now.")
def rollback(target: str, accept_state: bool) -> None:
    """Return TARGET to its previous release, until `up` or a changed binding."""
    from reconciler.cli import requests
    from reconciler.model.facts import Request

    requests.ask_and_exit(Request("rollback", accept_state=accept_state), [target])
