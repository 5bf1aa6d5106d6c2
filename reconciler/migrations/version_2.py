"""From version 1 to version 2: new names, and a handle in place of a launch's process."""

from reconciler.migrations.step import Document, Step


def _record(record: Document) -> Document:
    _rename(record, fronts="listeners")
    _rename(record["ledger"], rollback_reserved="undo_reserved")
    _target(record["wanted"])
    for release in record["history"]:
        _release(release)
    if admitted := record["admitted"]:
        _rename(admitted, plan="release")
        _release(admitted["release"])
        _started(admitted["started"])
        _launch(admitted["life"].get("launch"))
    for work in filter(None, (record["deploy"], record["restart"])):
        if work["type"] == "rollout":
            _rename(work, plan="release")
            _release(work["release"])
            _launch(work["launch"])
        else:
            _target(work["target"])
    if record["hold"]:
        _launch(record["hold"]["candidate"])
    for retiring in record["retiring"]:
        _rename(retiring, front="listener")
        _launch(retiring["launch"])
    return record


def _receipt(launch: Document) -> Document:
    _launch(launch)
    return launch


def _release(release: Document) -> None:
    _rename(release, release="directory_id")
    _target(release["target"])


def _target(target: Document | None) -> None:
    if target and target["route"]:
        _rename(target["route"], front="listener")


def _launch(launch: Document | None) -> None:
    if launch:
        _rename(launch, release="directory_id")
        _started(launch["started"])


def _started(started: Document | None) -> None:
    if started:
        process = started.pop("process")
        token = f"{process['boot']} {process['pid']} {process['start_ticks']}"
        started["handle"] = {"token": token, "label": f"pid {process['pid']}"}


def _rename(document: Document, **new_names: str) -> None:
    for old, new in new_names.items():
        if old in document:
            document[new] = document.pop(old)


STEP = Step(
    new_tables=(),
    record=_record,
    receipt=_receipt,
)
