"""The commands that file a request with the loop and wait for its outcome."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from reconciler import wording
from reconciler.cli import base, text

if TYPE_CHECKING:
    from reconciler.model.facts import Verb


@base.command
@click.argument("targets", nargs=-1, shell_complete=base.target_names)
def up(targets: tuple[str, ...]) -> None:
    """Deploy TARGETS again, with their directories as they are now. With none, deploy all that changed.

    `profile:NAME` stands for every binding that lists NAME in `profiles`. Providers go first.
    A target that is named gets a new launch even if nothing changed. It also ends a `down` or a `rollback`.
    """
    from reconciler.operate import survey

    _ask("up", *survey.stages(base.current(), targets), if_changed=not targets)


@base.command
@click.argument("targets", nargs=-1, shell_complete=base.target_names)
@click.option("--all", "everything", is_flag=True, help="Stop everything, with the loop, until the next `reconcile`.")
def down(targets: tuple[str, ...], everything: bool) -> None:
    """Stop TARGETS and withdraw their routes, until `up` or a changed binding. State is kept."""
    if everything == bool(targets):
        raise click.UsageError("Name the targets, or pass --all.")
    if everything:
        _ask("halt", [])
    from reconciler.operate import survey

    _ask("down", *survey.dependents_first(base.current(), targets), keep_going=True)


@base.command
@click.argument("target", shell_complete=base.target_names)
@click.option("--accept-state", is_flag=True, help="The earlier release can read the state as it is now.")
def rollback(target: str, accept_state: bool) -> None:
    """Return TARGET to its previous release, until `up` or a changed binding."""
    _ask("rollback", [target], accept_state=accept_state)


@base.command
@click.argument("targets", nargs=-1, required=True, shell_complete=base.target_names)
def restart(targets: tuple[str, ...]) -> None:
    """Launch the admitted release of TARGETS anew. A stateless one loses no request."""
    _ask("restart", targets)


@base.command
@click.argument("target", shell_complete=base.target_names)
def expire(target: str) -> None:
    """End TARGET's current phase as its deadline would."""
    _ask("expire", [target])


@base.command
@click.argument("target", shell_complete=base.target_names)
@click.option("--restore", is_flag=True, help="Start the admitted release on the state as it is.")
@click.option("--redeploy", is_flag=True, help="Deploy the current binding.")
def resolve(target: str, restore: bool, redeploy: bool) -> None:
    """Leave `operator-required`. Either way, the failed candidate is stopped first."""
    if restore == redeploy:
        raise click.UsageError("Pass either --restore or --redeploy.")
    _ask("restore" if restore else "redeploy", [target])


@base.command
@click.argument("target", shell_complete=base.target_names)
@click.option("--lifecycle/--deployment", help="Which brake: the one on restarts, or on deploys (the default).")
@click.option("--release/--engage", help="Release it, or engage it (the default).")
@click.option("--reason", default="by an operator", help="Shown in `status` while it is engaged.")
def brake(target: str, lifecycle: bool, release: bool, reason: str) -> None:
    """Halt TARGET's deploys or restarts, or allow them again. What is serving stays."""
    why = None if release else " ".join(wording.encodable(reason).split())[:200] or "by an operator"
    _ask("brake", [target], brake="lifecycle" if lifecycle else "deployment", reason=why)


@base.command
@click.argument("target", shell_complete=base.target_names)
@click.option("--yes", is_flag=True, help="Do not ask first.")
def purge(target: str, yes: bool) -> None:
    """Delete all that is left of TARGET, whose binding is gone: its state, releases, logs, keys and uid."""
    from reconciler.operate import survey

    found = survey.remains(base.current(), target)
    if not yes:
        if not sys.stdin.isatty():
            raise click.ClickException(
                f"this deletes {target}'s data for good; pass --yes to do so without being asked"
            )
        click.confirm(f"Delete {', '.join(found.paths)} for good?", abort=True, err=True)
    if found.is_up:
        from reconciler.model.facts import Request
        from reconciler.operate import session

        session.ask(base.current(), [target], Request("down"), lambda name, note: None, None)
    _ask("purge", [target])


def _ask(verb: "Verb", *stages: Sequence[str], keep_going: bool = False, **options: Any) -> None:
    """One stage of targets after another, as long as they succeed. An empty stage means everything."""
    from reconciler.cli import progress
    from reconciler.model.facts import EVERYTHING, Request
    from reconciler.operate import session

    results: list[dict[str, Any]] = []
    for stage in stages:
        with progress.showing(quiet=base.wants_json(), only=set(stage) or None) as shown:
            replies = session.ask(
                base.current(), stage or [EVERYTHING], Request(verb, **options), shown.tell, shown.tick
            )
        results += [{"target": name, "ok": reply.ok, "message": reply.message} for name, reply in replies.items()]
        if not (keep_going or all(reply.ok for reply in replies.values())):
            break
    outcome = {"ok": all(result["ok"] for result in results), "results": results}
    base.emit(outcome, _render)
    sys.exit(0 if outcome["ok"] else 1)


def _render(outcome: dict[str, Any]) -> None:
    for result in outcome["results"]:
        text.echo(click.style(result["message"], fg=text.GOOD if result["ok"] else text.BAD), error=not result["ok"])
