"""`reconcile backup` and `reconcile restore`."""

import dataclasses
import signal
import sys
from typing import Any

import click

from reconciler import wording
from reconciler.cli import base, statuses, text

HOW = {
    "none": "it has no data",
    "not running": "its data is as it left it, as it was not running",
    "paused": "its data is from one instant, as after a power cut; it was paused for {seconds:.2f} s",
    "stopped": "its data is as a clean stop left it",
    "killed": "its data is as after a power cut, as it outlasted its `stop_seconds` and got SIGKILL",
    "shared": "its data was not held still, as this home is a copy and the original may be writing to it",
}


@base.command
@click.argument("file")
@click.option("--stop", is_flag=True, help="Stop each stateful app for the end of its copy, instead of pausing it.")
def backup(file: str, stop: bool) -> None:
    """Write all that cannot be made again to FILE: bindings, secrets, keys, releases, logs and the apps' data.

    Each stateful app is paused for a moment, so that its files are from one instant. An app that keeps
    data in memory alone needs --stop, which has it save that first.
    """
    from reconciler.backup import taking

    _tidy_up_when_ended()
    taken = taking.take(base.current(), file, stop=stop)
    base.emit(taken, _render_backup)
    sys.exit(0 if taken["ok"] else 1)


@base.command
@click.argument("file")
def restore(file: str) -> None:
    """Bring every target of the backup FILE back, in an empty home. Nothing that exists is overwritten.

    The bindings go where they were, or to --bindings. If the home that was backed up is still on this
    host, nothing is started.
    """
    from reconciler.backup import restoring
    from reconciler.cli import progress
    from reconciler.operate import session

    _tidy_up_when_ended()
    context = base.current()
    restored = restoring.restore(context, file)
    outcome = dataclasses.asdict(restored) | {"home": context.home.path, "ok": True, "status": None}
    if not restored.original:
        with progress.showing(quiet=base.wants_json()) as shown:
            status = session.run(context, shown.tell, once=True, tick=shown.tick)
        outcome |= {"status": status, "ok": base.is_well(status)}
    base.emit(outcome, _render_restore)
    sys.exit(0 if outcome["ok"] else 1)


def _tidy_up_when_ended() -> None:
    """End as on Ctrl-C, so that what was stopped is started again and what is half written is removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
            signal.signal(number, signal.default_int_handler)


def _render_backup(taken: dict[str, Any]) -> None:
    lines = [f"{name}: {HOW[how['data']].format(**how)}" for name, how in taken["targets"].items()]
    lines += [click.style(f"Left out: {place}", fg=text.BUSY) for place in taken["left_out"]]
    lines.append(f"Wrote {taken['file']}, {taken['bytes'] / 2**20:.1f} MiB. It holds every secret, so keep it private.")
    for name, cause in taken["still_down"].items():
        lines.append(click.style(f"{name} did not come back after its stop: {cause}", fg=text.BAD))
    text.echo("\n".join(lines))


def _render_restore(outcome: dict[str, Any]) -> None:
    targets = wording.count(len(outcome["targets"]), "target")
    lines = [f"Restored {targets} to {outcome['home']}, with the bindings in {outcome['bindings']}."]
    lines += outcome["notes"]
    if outcome["status"]:
        lines += ["", statuses.overview(outcome["status"])]
    else:
        lines.append(
            f"Nothing was started, as the original is still at {outcome['original']}. Once that is down, "
            f"or their ports differ, run `reconcile --home {outcome['home']}`."
        )
    text.echo("\n".join(lines))
