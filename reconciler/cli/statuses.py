"""Renders `status`."""

import datetime
from typing import Any

import click

from reconciler import wording
from reconciler.cli import text

COLOURS = {"serving": text.GOOD, "degraded": text.BAD, "operator-required": text.BAD, "down": "bright_black"}
HEADINGS = ("TARGET", "STATE", "ENDPOINT", "PROOF", "PID", "UP", "RESTARTS", "RELOADS")


def overview(status: dict[str, Any]) -> str:
    targets = status["targets"]
    rows = [HEADINGS, *(_row(name, each) for name, each in targets.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row, each in zip(rows, (None, *targets.values()), strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = click.style(cells[1], fg=COLOURS.get(each["state"], text.BUSY)) if each else cells[1]
        line = "  ".join(cells).rstrip()
        lines.append(line if each else click.style(line, bold=True))
    lines = lines if targets else ["No targets. `reconcile init` writes a first binding."]
    remarks = [remark for name, each in targets.items() for remark in _remarks(name, each)]
    remarks += [*map(text.problem, status["rejected"]), *status["warnings"]]
    return "\n".join([*lines, *([""] if remarks else []), *remarks])


def detail(name: str, target: dict[str, Any], status: dict[str, Any]) -> str:
    proof, certificate = target["proof"], target["certificate"]
    if target["proof_age_seconds"] is not None:
        proof += f", {wording.duration(target['proof_age_seconds'])} ago: {target['last_proof']}"
    budgets = [f"{each['used']} of {each['of']} {budget}" for budget, each in target["budgets"].items() if each["used"]]
    process = f"pid {target['pid']}{' on ' + target['backend'] if target['backend'] else ''}"
    facts = {
        "binding": target["file"] and text.relative(target["file"]),
        "endpoint": target["endpoint"] and " ".join((target["endpoint"], *target["hosts"])),
        "release": target["release"] and target["release"] + (", rolled back" if target.get("rolled_back") else ""),
        "process": target["pid"] and f"{process}, up {wording.duration(target['uptime_seconds'])}",
        "proof": proof,
        "certificate": certificate and (certificate["error"] or f"expires {certificate['expires'][:10]}"),
        "now": target["waiting_for"] and text.wait(target),
        "retiring": target["retiring"] and wording.count(target["retiring"], "earlier launch", "earlier launches"),
        "this hour": ", ".join(budgets) or "no restarts, no reloads",
        **{f"{brake} brake": f"engaged: {reason}" for brake, reason in target["brakes"].items()},
        "note": "\n".join(target.get("notices", ())),
        "incident": "\n".join(f"{kind}: {advice}" for kind, advice in target["incidents"].items()),
        "error": target["error"] and target["error"].removeprefix(f"{name}: "),
        "loop": not status["loop"] and "not running, so nothing is restarted or repaired",
    }
    width = max(len(label) for label, value in facts.items() if value) + 2
    state = click.style(target["state"], fg=COLOURS.get(target["state"], text.BUSY))
    lines = [f"{click.style(name, bold=True)} is {state}"]
    for label, value in facts.items():
        if value:
            lines.append(
                f"  {click.style(label.ljust(width), dim=True)}" + value.replace("\n", "\n" + " " * (width + 2))
            )
    return "\n".join([*lines, *(text.problem(each) for each in status["rejected"] if each["file"] == target["file"])])


def _row(name: str, target: dict[str, Any]) -> tuple[str, ...]:
    hosts, age = target["hosts"], target["proof_age_seconds"]
    endpoint = (target["url"] or "-") + (f" +{len(hosts) - 1}" if hosts[1:] else "")
    return (
        name,
        target["state"],
        endpoint,
        (target["proof"] or "-") + ("" if age is None else f", {wording.duration(age)}"),
        str(target["pid"] or "-"),
        "-" if target["uptime_seconds"] is None else wording.duration(target["uptime_seconds"]),
        str(target["restarts"]),
        str(target["reloads"]),
    )


def _remarks(name: str, target: dict[str, Any]) -> list[str]:
    remarks = [click.style(text.indent(target["error"]), fg=text.BAD)] if target["error"] else []
    if target["waiting_for"]:
        remarks.append(f"{name}: {text.wait(target)}")
    remarks += [f"{name}: {notice}" for notice in target.get("notices", ())]
    remarks += [f"{name}: incident {kind}: {advice}" for kind, advice in target["incidents"].items()]
    remarks += [f"{name}: the {brake} brake is engaged: {reason}" for brake, reason in target["brakes"].items()]
    if certificate := target["certificate"]:
        soon = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=14)).isoformat()
        if certificate["error"] or certificate["expires"] < soon:
            remarks.append(
                f"{name}: {certificate['error'] or 'its certificate expires ' + certificate['expires'][:10]}"
            )
    return remarks
