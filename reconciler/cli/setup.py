"""The commands that write the files to begin with."""

import contextlib
import importlib.resources
import os
import shlex
import sys
from typing import Any

import click
from click import shell_completion

from reconciler.cli import base, text


class _WithCommand(click.Command):
    """What follows `--` is the app's command, whether or not a name came before."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@base.reconcile.command(cls=_WithCommand)
@base.shared_options
@click.argument("name", default="web")
@click.option("--directory", metavar="DIR", help="The app's files. [default: the current directory]")
@click.option("--port", type=click.IntRange(1, 65535), help="Where it is served. [default: the first free from 8080]")
@click.option("--health-path", metavar="PATH", help="It is ready on a 2xx here. [default: once it listens]")
@click.option("--signed", is_flag=True, help="It answers the signed challenge, as with reconciler.runtime.")
@click.option("--worker", is_flag=True, help="It has no port and no route.")
@click.option("--stateful", is_flag=True, help="Only one copy may run at a time. It gets $STATE_DIRECTORY.")
def init(**wish: Any) -> None:
    """Write a binding for COMMAND or, with none, a sample app and its binding.

    The app must listen on $HOST and $PORT, or take them as {host} and {port} in its command.

    \b
    Examples:
      reconcile init
      reconcile init shop --health-path /up -- node server.js
      reconcile init api -- .venv/bin/gunicorn -b {host}:{port} app:app
    """
    from reconciler.operate import scaffold

    wish["command"] = click.get_current_context().meta["command"]
    if sum(map(bool, (wish["health_path"], wish["signed"], wish["worker"]))) > 1:
        raise click.UsageError("Choose one of --health-path, --signed and --worker.")
    if wish["worker"] and (wish["port"] or not wish["command"]):
        raise click.UsageError("--worker needs a command, and takes no --port.")
    context = base.current()
    with contextlib.closing(context.open(writable=False)) as store:
        bindings = context.directory(store, required=False)
    base.emit(scaffold.init(bindings, scaffold.InitOptions(**wish), context.run_as), _render)


@base.command
def unit() -> None:
    """Print a systemd unit that runs this installation on this home and its bindings.

    \b
    Example:
      reconcile unit > /etc/systemd/system/reconcile.service
      systemctl enable --now reconcile
    """
    context = base.current()
    with contextlib.closing(context.open(writable=False)) as store:
        words = [
            sys.executable,
            "-m",
            "reconciler",
            "--home",
            context.home.path,
            "--bindings",
            context.directory(store),
        ]
    words += ["--run-as", context.run_as] if context.run_as else []
    start = shlex.join(word.replace("\\", "\\\\").replace("%", "%%").replace("$", "$$") for word in words)
    for line in importlib.resources.files("reconciler").joinpath("reconcile.service").read_text().splitlines():
        if line.startswith("WantedBy=") and os.geteuid():
            line = "WantedBy=default.target"
        click.echo(f"ExecStart={start}" if line.startswith("ExecStart=") else line)


@base.reconcile.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and target names.

    \b
    Example:
      eval "$(reconcile completion bash)"
    """
    shell_completion.shell_complete(base.reconcile, {}, "reconcile", "_RECONCILE_COMPLETE", f"{shell}_source")


def _render(made: dict[str, Any]) -> None:
    for path in made["written"]:
        text.echo(f"Wrote {click.style(text.relative(path), bold=True)}")
    where = f", at {made['endpoint']}" if made["endpoint"] else ""
    text.echo(f"\n{made['binding']}\n`reconcile --dry-run` shows the plan. `reconcile --once` deploys it{where}.")
