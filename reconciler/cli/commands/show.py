"""`reconcile show`."""

import click

from reconciler import wording
from reconciler.cli import options, output


@options.command
@click.argument("target", shell_complete=options.target_names)
def show(target: str) -> None:
    """Print TARGET's binding with its defaults. The values of its variables are masked."""
    import tomli_w

    from reconciler.operate import survey

    binding = survey.binding(options.context(), target)
    # Made printable after it is TOML, so that an escape is not escaped again and reads back as the same value.
    output.emit(binding, lambda _: click.echo(wording.printable(tomli_w.dumps(binding)), nl=False))
