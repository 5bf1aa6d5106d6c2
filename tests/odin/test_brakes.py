"""Idunn's brake files, where a binding names them."""

import os

import msgpack
import pytest

from reconciler.desired import to_target
from reconciler.desired.document import Document
from reconciler.linux import clock
from reconciler.observed.idunn import brakes as observed
from reconciler.wire import brakes, container
from tests.support.host import ROOT, eventually


def lifecycle(status, **changes):
    slots = {"runtime_id": "web", "target": "web", "status": status, "reason": "repairs", "updated_at": 1}
    return container.single("web", brakes.LifecycleBrake(**slots | changes), 1)


def deployment(status, **changes):
    slots = {"runtime_id": "web", "status": status, "reason": "a freeze", "observed_at": 1, "updated_by": "operator"}
    return container.single("idunn/deployment-brake", brakes.DeploymentBrake(**slots | changes), 1)


def stop(state, *, key="deployment-stop", runtime_id="web", reason="an audit", sequence=1):
    """Slot by slot as Idunn writes it, and not through the class that reads it."""
    schema = "idunn.deployment_stop.v1"
    payload = msgpack.packb([schema, runtime_id, state, "steward", reason, 1_795_000_000_000, sequence])
    catalog = [[schema, "idunn.deployment_stop", f"{schema}.v1", schema, "{}", [schema], []]]
    return msgpack.packb(["cultcache.store.v1", catalog, [[key, schema, "2026-11-18T11:06:40+00:00", payload]]])


def link_to_a_clear_one(path):
    path.with_name("real.cc").write_bytes(stop("clear"))
    path.symlink_to("real.cc")


def engaged(table):
    return observed.engaged(to_target.load(Document("/web.toml", f'[run]\ncommand = ["app"]\n[brakes]\n{table}')))


CASES = {
    "absent": ("lifecycle", None, None),
    "lifecycle without a record": ("lifecycle", container.pack([]), None),
    "deployment absent": ("deployment", None, None),
    "deployment without a record": ("deployment", container.pack([]), "holds no record"),
    "clear": ("deployment", stop("clear"), None),
    "clear, with a long and padded reason": ("deployment", stop("clear", reason=" done" * 200), None),
    "stopped": ("deployment", stop("engaged"), "an audit (by steward)"),
    "clear for another runtime": ("deployment", stop("clear", runtime_id="api"), "runtime id api"),
    "clear under another key": ("deployment", stop("clear", key="web"), "key is not"),
    "clear with a blank reason": ("deployment", stop("clear", reason=" "), "reason must be"),
    "clear with no sequence": ("deployment", stop("clear", sequence=0), "sequence must be"),
    "an unknown state": ("deployment", stop("released"), "state must be"),
    "a symlink": ("deployment", link_to_a_clear_one, "not a regular file"),
    "lifecycle released": ("lifecycle", lifecycle("released"), None),
    "released for a while": ("lifecycle", lifecycle("released", released_until=clock.wall_ms() + 10**9), None),
    "released unsigned": ("deployment", deployment("released"), None),
    "lifecycle engaged": ("lifecycle", lifecycle("engaged"), "repairs"),
    "deployment engaged": ("deployment", deployment("engaged"), "a freeze"),
    "run out": ("lifecycle", lifecycle("released", released_until=2), "has run out"),
    "another target": ("lifecycle", lifecycle("released", target="api"), "another target"),
    "another runtime": ("deployment", deployment("released", runtime_id="api"), "another target"),
    "the other kind": ("deployment", lifecycle("released"), "unreadable"),
    "torn": ("lifecycle", lifecycle("released")[:-1], "unreadable"),
    "empty": ("deployment", b"", "the file is empty"),
    "a directory": ("lifecycle", os.mkdir, "not a regular file"),
    "a fifo": ("lifecycle", os.mkfifo, "not a regular file"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_an_absent_clear_or_released_brake_allows(tmp_path, case):
    (kind, content, reason), path = CASES[case], tmp_path / "brake.cc"
    if content is not None:
        content(path) if callable(content) else path.write_bytes(content)
    found = engaged(f'{kind}_store = "{path}"')
    assert list(found) == ([kind] if reason else [])
    assert not reason or (reason in found[kind] and str(path) in found[kind])


def test_a_missing_directory_halts_deploys_and_not_restarts(tmp_path):
    found = engaged(f'deployment_store = "{tmp_path}/gone/a.cc"\nlifecycle_store = "{tmp_path}/gone/b.cc"')
    assert list(found) == ["deployment"]
    assert "its directory does not exist" in found["deployment"]


def test_a_stewards_brake_must_belong_to_the_steward(tmp_path):
    path = tmp_path / "brake.cc"
    path.write_bytes(deployment("released"))
    table = f'steward = {{ user = "nobody", store = "{path}" }}'
    assert "does not belong to nobody" in engaged(table)["deployment"]
    assert "unreadable" in engaged(table.replace("nobody", "no-such-user"))["deployment"]
    if ROOT:
        os.chown(path, 65534, -1)
        assert engaged(table) == {}


def test_each_file_halts_its_own_kind_of_work_until_it_is_released(fleet):
    files = {kind: fleet.switches / f"{kind}.cc" for kind in ("deployment", "lifecycle")}
    table = {f"{kind}_store": str(path) for kind, path in files.items()}
    release = fleet.deploy("web", brakes=table)["release"]

    files["lifecycle"].write_bytes(lifecycle("engaged"))
    fleet.kill("web", state="waiting")
    fleet.wait("web", lambda target: "repairs" in (target["waiting_for"] or ""), pid=None)
    files["deployment"].write_bytes(stop("engaged"))
    files["lifecycle"].write_bytes(lifecycle("released"))
    fleet.skip(5)
    fleet.wait("web", state="serving", release=release)

    fleet.bind("web", brakes=table)
    fleet.wait("web", lambda target: "an audit" in (target["waiting_for"] or ""), release=release)
    fleet.skip(3600)
    assert eventually(lambda: fleet.get("web"))[0] == 200
    files["deployment"].write_bytes(stop("clear"))
    fleet.skip(5)
    assert fleet.wait("web", lambda target: target["release"] != release, state="serving")["error"] is None
