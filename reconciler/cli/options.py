"""The options that all commands share, and the home and bindings that they name."""

import contextlib
import os
from collections.abc import Callable

import click

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.store.context import Context

CommandFunction = Callable[..., None]

follow = click.option("-f", "--follow", is_flag=True, help="Keep printing what is added.")


def command(function: CommandFunction) -> click.Command:
    """Make a command of the function, with the shared options."""
    return click.command()(shared(function))


def shared(function: CommandFunction) -> CommandFunction:
    """Add the shared options. Their values are kept aside, so that they work both before and after a command's name."""
    for add_option in (
        _with_variable("bindings", "DIR", "The directory of bindings. [default: the home's, or ./bindings]"),
        _with_variable("home", "DIR", "Where releases, state and keys are kept."),
        _with_variable("run-as", "USER", "Under root, run apps as this user instead of a uid each."),
        click.option("--json", is_flag=True, help="Print JSON.", callback=_keep, expose_value=False),
    ):
        function = add_option(function)
    return function


def given(option: str) -> str | None:
    """Return the value of a shared option, from the command line or else the environment."""
    on_command_line: str | None = click.get_current_context().meta.get(option.replace("-", "_"))
    return on_command_line or os.environ.get(_variable(option)) or None


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def home() -> Home:
    return Home(os.path.abspath(given("home") or _default_home()))


def context(*, rebind: bool = False) -> Context:
    """Return the home, the bindings and the user that this command works with."""
    return Context(home(), bindings=given("bindings"), run_as=given("run-as"), rebind=rebind)


def target_names(invocation: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Complete a target's name for the shell. A store that cannot be read offers none."""
    with (
        contextlib.suppress(Refusal, OSError),
        invocation.scope(),
        contextlib.closing(context().open(writable=False)) as store,
    ):
        return [name for name in store.names() if name.startswith(start)]
    return []


def _with_variable(name: str, metavar: str, meaning: str) -> Callable[[CommandFunction], CommandFunction]:
    """Declare a shared option that an environment variable can stand in for."""
    description = f"{meaning} [env: {_variable(name)}]"
    return click.option(f"--{name}", metavar=metavar, help=description, callback=_keep, expose_value=False)


def _keep(invocation: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        invocation.meta[str(option.name)] = value


def _variable(option: str) -> str:
    return f"RECONCILE_{option.upper().replace('-', '_')}"


def _default_home() -> str:
    if os.geteuid() == 0:
        return "/var/lib/reconcile"
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "reconcile")
