"""The options that all commands share, and `reconcile` itself."""

import contextlib
import functools
import json
import os
import pwd
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

from reconciler import wording
from reconciler.cli import text
from reconciler.errors import Refusal, describe
from reconciler.home import Home
from reconciler.store.context import Context

Command = Callable[..., None]
PENDING = 3
SHARED = {
    "bindings": {"metavar": "DIR", "help": "The directory of bindings. [default: the home's, or ./bindings]"},
    "home": {"metavar": "DIR", "help": "Where releases, state and keys are kept."},
    "run-as": {"metavar": "USER", "help": "Under root, run apps as this user instead of a uid each."},
}


def _variable(name: str) -> str:
    return f"RECONCILE_{name.upper().replace('-', '_')}"


def shared_options(command: Command) -> Command:
    """They are accepted both before and after a command's name."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        if value:
            context.meta[str(option.name)] = value

    for name, details in SHARED.items():
        said = f"{details['help']} [env: {_variable(name)}]"
        command = click.option(f"--{name}", metavar=details["metavar"], help=said, callback=keep, expose_value=False)(
            command
        )
    return click.option("--json", is_flag=True, help="Print JSON.", callback=keep, expose_value=False)(command)


def given(option: str) -> str | None:
    """The value of a shared option, from the command line or the environment."""
    return click.get_current_context().meta.get(option.replace("-", "_")) or os.environ.get(_variable(option)) or None


def current(*, rebind: bool = False) -> Context:
    return Context(_home(), given("bindings"), given("run-as"), rebind)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def emit(data: Any, render: Callable[[Any], None]) -> None:
    """Prints plain data as JSON, or has it rendered. A renderer that uses only what it is handed is safe."""
    if wants_json():
        click.echo(json.dumps(data, indent=2))
    else:
        render(text.inert(data))


def stream(name: str, items: Iterable[Any], render: Callable[[Any], str], *, follow: bool) -> None:
    """As JSON, one document; or, when following, one for each item."""
    if wants_json() and not follow:
        click.echo(json.dumps({name: list(items)}, indent=2))
        return
    with contextlib.suppress(KeyboardInterrupt):
        for item in items:
            text.echo(json.dumps(item) if wants_json() else render(text.inert(item)))


def target_names(invocation: click.Context, _: click.Parameter, start: str) -> list[str]:
    with (
        contextlib.suppress(Refusal, OSError),
        invocation.scope(),
        contextlib.closing(current().open(writable=False)) as store,
    ):
        return [name for name in store.names() if name.startswith(start)]
    return []


class Group(click.Group):
    """Turns every expected error into one printable message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            message = error.format_message()
            if wording.printable(message) == message:
                raise
            raise click.UsageError(wording.printable(message), error.ctx) from None
        except BrokenPipeError:
            raise
        except (Refusal, OSError, UnicodeEncodeError) as error:
            raise click.ClickException(wording.printable(_explain(error))) from None


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object} is not UTF-8 text; rename it, or correct the argument"
    if isinstance(error, PermissionError) and os.geteuid():
        return _explain_denial(error, _home().path)
    return describe(error)


def _explain_denial(error: PermissionError, home: str) -> str:
    """Says whose the home is, if that is why this user, who is not root, was denied."""
    try:
        owner = os.stat(home).st_uid
    except OSError:
        owner = 0  # It cannot be reached or made, which root could.
    denied = os.path.abspath(str(error.filename or home))
    concerns_home = os.path.commonpath([denied, home]) in (denied, home)
    if owner == os.geteuid() or not concerns_home:
        return f"{describe(error)}; check its owner and mode"
    if owner == 0:
        return f"you are not root, and may not use the home {home}; run this with sudo, or choose another --home"
    try:
        name = pwd.getpwuid(owner).pw_name
    except KeyError:
        name = f"uid {owner}"
    return f"you are not root or {name}, the owner of the home {home}; run this as {name}, or choose another --home"


@click.group(cls=Group, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--once", is_flag=True, help="Converge and exit: 1 if a target failed or a file was rejected.")
@click.option("--dry-run", is_flag=True, help="Print the whole plan and change nothing.")
@click.option("--exit-code", is_flag=True, help="With --dry-run, exit 3 if changes are pending.")
@click.option("--rebind", is_flag=True, help="Let the home take another bindings directory.")
@shared_options
@click.version_option(package_name="idunn-reconciler", message="reconcile %(version)s")
@click.pass_context
def reconcile(invocation: click.Context, once: bool, dry_run: bool, exit_code: bool, rebind: bool) -> None:
    """Keep this host's services matching a directory of TOML bindings.

    With no command: converge, then keep watching. Stopping it leaves everything serving.

    \b
    Examples:
      reconcile init            write a sample app and its binding
      reconcile --dry-run       see what would happen
      reconcile --once          deploy, and exit with the outcome
      reconcile status web      ask why a target is as it is
    """
    if invocation.invoked_subcommand:
        if once or dry_run or exit_code or rebind:
            raise click.UsageError("--once, --dry-run, --exit-code and --rebind go with no command.")
    elif exit_code and not dry_run:
        raise click.UsageError("--exit-code goes with --dry-run.")
    elif dry_run:
        sys.exit(_preview(current(rebind=rebind), exit_code))
    else:
        sys.exit(_run(current(rebind=rebind), once))


def command(function: Command) -> click.Command:
    return reconcile.command()(shared_options(function))


def _home() -> Home:
    return Home(os.path.abspath(given("home") or _default_home()))


def _default_home() -> str:
    if os.geteuid() == 0:
        return "/var/lib/reconcile"
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "reconcile")


def _preview(context: Context, exit_code: bool) -> int:
    from reconciler.cli import plans
    from reconciler.operate import preview

    plan = preview.preview(context)
    emit(plan, plans.render)
    if plan["rejected"] or plan["failing"]:
        return 1
    return PENDING if exit_code and plan["pending"] else 0


def _run(context: Context, once: bool) -> int:
    from reconciler.cli import progress
    from reconciler.operate import session

    if not once:
        with progress.unblocking(functools.partial(progress.log, as_json=wants_json())) as tell:
            session.run(context, tell, once=False)
        return 0
    from reconciler.cli import statuses

    with progress.showing(quiet=wants_json()) as shown:
        status = session.run(context, shown.tell, once=True, tick=shown.tick)
    emit(status, lambda found: text.echo(statuses.overview(found)))
    return 0 if is_well(status) else 1


def is_well(status: dict[str, Any]) -> bool:
    """Whether every target serves without an error, or is down, and no file is rejected."""
    targets = status["targets"].values()
    well = all(each["state"] == "down" or (each["state"] == "serving" and not each["error"]) for each in targets)
    return well and not status["rejected"]
