"""The status page: one self-contained document, with no script."""

import datetime
import importlib.resources
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from reconciler.store.database import Event
from reconciler.wording import duration

SPANS = {"10 min": 600, "1 h": 3600, "24 h": 86400, "7 d": 604800}
LANES = {
    "deploys": {"deploy": "busy", "admitted": "good", "failed": "bad", "aborted": "busy"},
    "proofs": {"degraded": "bad", "recovered": "good"},
    "restarts": {"died": "bad"},
    "reloads": {"reload": "busy"},
}
TONES = {"serving": "good", "degraded": "bad", "operator-required": "bad", "down": "off"}

Proofs = Mapping[str, Sequence[tuple[float, bool]]]
"""For each target, when it was lately challenged and whether it passed."""


def render(status: dict[str, Any], events: Iterable[Event], proofs: Proofs, now: float, span: int) -> str:
    marks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, recent in proofs.items():
        for when, passed in recent:
            marks[name, "proofs"].append(
                _mark(when, now, span, "tick good" if passed else "tick bad", "passed" if passed else "failed")
            )
    restarting: set[str] = set()
    for event in events:
        # A restart ends as a deploy does, so what began last says whose lane the ending is in.
        if event.kind in ("died", "deploy"):
            (restarting.add if event.kind == "died" else restarting.discard)(event.target)
        for lane, tones in LANES.items():
            if event.kind in tones:
                lane = "restarts" if lane == "deploys" and event.target in restarting else lane
                marks[event.target, lane].append(
                    _mark(event.time, now, span, tones[event.kind], f"{event.kind}: {event.message}")
                )
    targets = status["targets"]
    troubles = [f"{os.path.basename(each['file'])}:{each['line']}: {each['message']}" for each in status["rejected"]]
    ranges = (
        f'<a href="?seconds={each}"{" aria-current=true" * (each == span)}>{label}</a>' for label, each in SPANS.items()
    )
    serving = sum(each["state"] == "serving" for each in targets.values())
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="refresh" content="5"><title>reconcile</title><link rel="icon" href="data:,">'
        f"<style>{importlib.resources.files(__package__).joinpath('page.css').read_text()}</style>"
        f"<header><h1>reconcile</h1><p>{serving} of {len(targets)} serving</p>"
        f"<nav>{''.join(ranges)}</nav></header><main>"
        + "".join(f'<p class="trouble">{escape(trouble)}</p>' for trouble in (*troubles, *status["warnings"]))
        + "".join(_target(name, target, marks, span) for name, target in targets.items())
        + "</main></html>"
    )


def _target(name: str, target: dict[str, Any], marks: Mapping[tuple[str, str], list[str]], span: int) -> str:
    age, uptime = target["proof_age_seconds"], target["uptime_seconds"]
    facts = {
        "endpoint": " ".join(filter(None, (target["endpoint"], *target["hosts"][:3]))),
        "release": target["release"],
        "up": uptime is not None and duration(uptime),
        "proof": target["proof"] and target["proof"] + ("" if age is None else f", {duration(age)} ago"),
        "restarts": str(target["restarts"]),
        "reloads": str(target["reloads"]),
    }
    remarks = [("trouble", _headline(target["error"]))] if target["error"] else []
    remarks += [("trouble", f"Incident {kind}: {advice}") for kind, advice in target["incidents"].items()]
    remarks += [("wait", notice) for notice in target["notices"]]
    remarks += [("wait", f"Waiting for {target['waiting_for']}")] if target["waiting_for"] else []
    state = " in ".join(filter(None, (target["state"], target["phase"])))
    return (
        f'<section id="{escape(name)}"><h2>{escape(name)} '
        f'<span class="{TONES.get(target["state"], "busy")}">{state}</span></h2><dl>'
        + "".join(f"<div><dt>{label}</dt><dd>{escape(value)}</dd></div>" for label, value in facts.items() if value)
        + "</dl>"
        + "".join(f'<p class="{kind}">{escape(remark)}</p>' for kind, remark in remarks)
        + "".join(
            f'<div class="lane {lane}"><b>{lane}</b><div>{"".join(marks.get((name, lane), ()))}</div></div>'
            for lane in LANES
        )
        + f'<div class="axis"><span>{duration(span)} ago</span><span>now</span></div></section>'
    )


def _mark(when: float, now: float, span: int, tone: str, said: str) -> str:
    if when < now - span:
        return ""
    title = escape(f"{datetime.datetime.fromtimestamp(when):%b %d %H:%M:%S} {_headline(said)}")
    return f'<i class="{tone}" style="right:{max(now - when, 0) / span:.2%}" title="{title}"></i>'


def _headline(message: str) -> str:
    """Any local user can open the page, so the app's output, which follows the first line, stays off it."""
    return message.partition("\n")[0]
