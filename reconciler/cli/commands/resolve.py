"""`reconcile resolve`."""

import click

from reconciler.cli import options


@options.command
@click.argument("target", shell_complete=options.target_names)
@click.option("--restore", is_flag=True, help="Start the admitted release on the state as it is.")
@click.option("--redeploy", is_flag=True, help="Deploy the current binding.")
def resolve(target: str, restore: bool, redeploy: bool) -> None:
    """Leave `operator-required`. Either way, the failed candidate is stopped first."""
    if restore == redeploy:
        raise click.UsageError("Pass either --restore or --redeploy.")
    from reconciler.cli import requests
    from reconciler.model.facts import Request

    requests.ask_and_exit(Request("restore" if restore else "redeploy"), [target])
