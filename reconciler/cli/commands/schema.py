"""`reconcile schema`."""

import json

import click

from reconciler.cli import options


@options.command
@click.argument("kind", type=click.Choice(["binding", "recipe", "settings"]), required=False)
def schema(kind: str | None) -> None:
    """Print JSON Schema for editors: one that takes a binding or a recipe, or the one for KIND."""
    from reconciler.desired import display

    click.echo(json.dumps(display.schema(kind), indent=2))
