"""From version 1 to version 2: the flat record becomes one part for each concern, and its launches a set.

Version 1 gained fields after its first release. Where a document lacks one, it gets the value that was then assumed.
Every key is moved, never copied. So a key that is unknown here is left over, and the model refuses the result.
"""

from typing import Any

from reconciler.migrations.step import Document, Step

KINDS = {"relaunch": "restart", "continuity": "recovery"}
"""The kinds of rollout that have a new name."""
PHASES = ["Sealing", "Starting", "Warming", "Fencing", "Leasing", "AwaitingReady", "Routing", "Committing"]
FENCE_FIRST_PHASES = ["Sealing", "Fencing", "Starting", "Warming", "Routing", "Committing"]
UNRECORDED = "unrecorded"
"""The code of a wait or a failure of which only the sentence was stored."""


def _record(record: Document) -> Document:
    """Each part takes its keys out of the record. Where one also reads another's, it comes first."""
    intent = _intent(record)
    launches = _launches(record)
    parts = {
        "intent": intent,
        "requests": _requests(record),
        "releases": _releases(record),
        "launches": launches,
        "rollouts": _rollouts(record, intent["wanted"]),
        "safety": _safety(record),
        "routing": {"listeners": record.pop("fronts"), "inner": record.pop("inner", None)},
        "accounting": _accounting(record),
        "odin": _odin(record),
    }
    return record | parts


# The parts.


def _intent(record: Document) -> Document:
    attempt = None
    if record["tried"] is not None:
        attempt = {"digest": record["tried"], "overridden": _is_overridden(record)}
    del record["tried"]

    absence = None
    missing_since = record.pop("missing_since")
    if record.pop("guarded"):
        absence = {"type": "vanished"}
    elif missing_since is not None:
        absence = {"type": "deleted", "since": missing_since}

    wanted = record.pop("wanted")
    return {
        "wanted": _target(wanted) if wanted else None,
        "wanted_since": record.pop("wanted_since"),
        "absence": absence,
        "attempt": attempt,
        "takedown": record.pop("stop"),
        "brakes": record.pop("brakes"),
    }


def _is_overridden(record: Document) -> bool:
    """Whether an operator chose another release over the binding, which version 1 did not store.

    That is so if the binding has had its turn and does not serve, though nothing has failed or is deploying it.
    The first release kept no other trace of a rollback.
    """
    wanted, admitted, deploy = record["wanted"], record["admitted"], record["deploy"]
    if not (wanted and admitted) or record["tried"] == admitted["plan"]["target"]["digest"]:
        return False
    if record.get("rolled_back_from"):
        return True
    is_being_deployed = deploy and deploy.get("kind") not in ("relaunch", "rollback")
    return record["tried"] == wanted["digest"] and not (is_being_deployed or record["failure"] or record["hold"])


def _requests(record: Document) -> Document:
    queued, awaiting = record.pop("order"), record.pop("awaiting")
    if queued:
        queued = {"if_changed": False, "superseded": []} | queued | {"kind": _kind(queued)}
    return {
        "last_id": record.pop("last_request"),
        "queued": queued,
        "awaiting_start": [int(request) for request, what in awaiting.items() if what == "restart"],
        "awaiting_stop": [int(request) for request, what in awaiting.items() if what == "stop"],
    }


def _launches(record: Document) -> Document:
    """Gather the launches from the five places in which version 1 kept them."""
    states, outage = [], None
    if admitted := record["admitted"]:
        life, last = admitted.pop("life"), _started(admitted.pop("started"))
        if life.pop("type") == "running":
            states.append(life | {"type": "serving", "launch": _launch(life["launch"])})
        else:
            _rename(life, free="uncounted", parked="taken_down")
            outage = {"cold": False} | life | {"cause": _cause(life["cause"]), "last": last}
    for work in (record["restart"], record["deploy"]):
        if work and work["type"] == "rollout":
            states.append(_take_candidate(work))
    if record["hold"] and (held := record["hold"].pop("candidate")):
        states.append({"type": "held", "launch": _launch(held)})
    states += [_retiring(retiring) for retiring in record.pop("retiring")]
    return {"states": states, "outage": outage, "serial": record.pop("serial")}


def _take_candidate(rollout: Document) -> Document:
    """Take its launch out of a rollout, which is left with that launch's id as its own."""
    launch = _launch(rollout.pop("launch"))
    rollout["id"] = launch["id"]
    return {
        "type": "candidate",
        "launch": launch,
        "rollout_id": launch["id"],
        "warming": rollout.pop("warming"),
        "adopted": rollout.pop("adopted"),
    }


def _retiring(retiring: Document) -> Document:
    del retiring["since"]  # Nothing read it.
    retiring["launch"] = _launch(retiring["launch"])
    listener, drain_until, kill_at = retiring.pop("front", None), retiring.pop("drain_until"), retiring.pop("kill_at")
    if retiring.pop("gone"):
        return retiring | {"type": "gone"}
    if kill_at is not None:
        return retiring | {"type": "stopping", "kill_at": kill_at, "listener": listener}
    return retiring | {"type": "draining", "until": drain_until, "listener": listener}


def _releases(record: Document) -> Document:
    admitted = record.pop("admitted")
    return {
        "admitted": _release(_only(admitted, "plan")) if admitted else None,
        "history": [_release(plan) for plan in record.pop("history")],
        "rolled_back_from": record.pop("rolled_back_from", []),
        "directories": {name: _workload(workload) for name, workload in record.pop("releases").items()},
    }


def _rollouts(record: Document, wanted: Document | None) -> Document:
    deploy, restart, failure = record.pop("deploy"), record.pop("restart"), record.pop("failure")
    return {
        "deploy": _deploy(deploy, wanted) if deploy else None,
        "recovery": _rollout(restart, wanted) if restart else None,
        "failure": _failure(failure) if failure else None,
    }


def _deploy(deploy: Document, wanted: Document | None) -> Document:
    if deploy["type"] == "rollout":
        return _rollout(deploy, wanted)
    deploy["target"] = _target(deploy["target"])
    if deploy["type"] == "inquest":
        _rename(deploy, launch="launch_id")
        return deploy | {"type": "state-check", "failure": _cause(deploy["failure"])}
    return {"if_changed": False, "superseded": []} | deploy


def _rollout(rollout: Document, wanted: Document | None) -> Document:
    """Version 1 worked out a rollout's readiness and phases on every pass. They are now stored."""
    kind, release = _kind(rollout), _release(rollout.pop("plan"))
    target = release["target"]
    readiness = target["readiness"]
    if readiness == "odin" and kind in ("recovery", "restart"):
        readiness = "signed" if target["route"] else "worker"
    writes_at_once = target["state"] and target["state"]["writer"] and readiness not in ("signed", "odin")
    phases = FENCE_FIRST_PHASES if writes_at_once else PHASES
    if kind == "recovery" and rollout["timer"]["phase"] != "Sealing":
        phases = phases[1:]

    overrides = wanted["digest"] if wanted and kind == "rollback" else None
    rollout = {"overrides": overrides, "reserved": False, "remarks": []} | rollout
    _rename(rollout, free="uncounted", reserved="uses_reserved_reload")
    return rollout | {"kind": kind, "release": release, "readiness": readiness, "phases": phases}


def _safety(record: Document) -> Document:
    hold = record.pop("hold")
    return {
        "hold": _cause(_only(hold, "cause")) if hold else None,
        "known_writer": record.pop("known_writer", None),
        "lease_epoch": record.pop("lease_epoch"),
        "roots": record.pop("state_roots", []),
    }


def _accounting(record: Document) -> Document:
    ledger, waiting = record.pop("ledger"), record.pop("waiting")
    _rename(ledger, rollback_reserved="undo_reserved")
    return {
        "ledger": ledger,
        "retries": {action: _failure(failure) for action, failure in record.pop("retries").items()},
        "waiting": waiting | {"code": UNRECORDED} if waiting else None,
        "incidents": record.pop("incidents"),
    }


def _odin(record: Document) -> Document:
    """The marks were by launch id, with the highest of all under the target's name."""
    marks = record.pop("marks")
    highest = marks.pop(record["name"], None)
    return {"by_launch": marks, "highest": highest}


# The values inside them.


def _release(plan: Document) -> Document:
    _rename(plan, release="directory_id")
    return plan | {"target": _target(plan["target"])}


def _target(target: Document) -> Document:
    if target["route"]:
        _rename(target["route"], front="listener")
    return {"handover_drain_seconds": 5, "recipe": None} | target | {"workload": _workload(target["workload"])}


def _workload(workload: Document) -> Document:
    return {"stop_signal": "TERM", "stop_seconds": 90} | workload


def _launch(launch: Document) -> Document:
    _rename(launch, release="directory_id")
    started = _started(launch["started"]) if launch["started"] else None
    return launch | {"workload": _workload(launch["workload"]), "started": started}


def _started(started: Document) -> Document:
    process = started.pop("process")
    token = f"{process['boot']} {process['pid']:d} {process['start_ticks']:d}"
    return started | {"handle": {"token": token, "label": f"pid {process['pid']}"}}


def _failure(failure: Document) -> Document:
    cause = _cause(failure.pop("message"))
    return failure | {"cause": cause}


def _cause(text: str) -> Document:
    return {"code": UNRECORDED, "text": text}


def _kind(work: Document) -> str:
    old: str = work["kind"]
    return KINDS.get(old, old)


def _rename(document: Document, **new_names: str) -> None:
    for old, new in new_names.items():
        document[new] = document.pop(old)


def _only(document: Document, key: str) -> Any:
    """Return the one value that is left in a document which version 2 has no place for."""
    if document.keys() != {key}:
        raise ValueError("it has a key that version 1 did not")
    return document[key]


STEP = Step(
    new_tables=("gateways (key TEXT PRIMARY KEY, ledger BLOB NOT NULL)",),
    record=_record,
    receipt=_launch,
)
