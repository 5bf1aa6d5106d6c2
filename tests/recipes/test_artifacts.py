"""What goes into a workspace, and what may come out of it."""

import asyncio
import hashlib
import os
import subprocess
import threading
import tracemalloc
from dataclasses import replace

import httpx
import pytest
import respx

from reconciler.actuate.releases import artifacts, downloads, steps
from reconciler.actuate.releases.work_directory import WorkDirectory
from reconciler.errors import Refusal
from reconciler.linux.exits import Exits
from reconciler.model.build import Artifact, BuildPlan, Input, Runner, Step

URL, DATA = "https://files.invalid/data", b"pinned bytes"
PINNED = Input(URL, hashlib.sha256(DATA).hexdigest(), "one", "in/data")
EMPTY_BUILD = BuildPlan(
    revision="", recipe_digest="", stamp_variable="COMMIT", runners={}, inputs=(), steps=(), artifacts=(), program=""
)


@pytest.fixture
def seal(tmp_path):
    """Runs a script in a workspace, and seals one artifact from it."""

    def sealed(script, source="out", *, sha256=None, executable=False, members=()):
        (tmp_path / "private").write_text("the host's")
        (workspace := tmp_path / "workspace").mkdir()
        subprocess.run(["sh", "-ec", script], cwd=workspace, check=True)
        artifact = Artifact("one", source, "a", sha256=sha256, executable=executable, executable_members=members)
        build = replace(EMPTY_BUILD, artifacts=(artifact,), program="a")
        return artifacts.install(build, {"one": str(workspace)}, str(tmp_path / "release"), threading.Event())

    return sealed


def test_a_directory_has_idunns_digest_and_only_the_declared_modes(seal, tmp_path):
    script = "mkdir -p out/b; printf hi >out/b/run; printf x >out/a; chmod 4777 out/a; ln -s b/run out/c"
    fed = b"file\0a\0\1\0\0\0\0\0\0\0x" + b"dir\0b\0" + b"file\0b/run\0\2\0\0\0\0\0\0\0hi" + b"link\0c\0b/run"
    digest = hashlib.sha256(fed).hexdigest()
    assert seal(script, sha256=digest, members=("b/run",)) == digest
    modes = [(tmp_path / "release/a" / name).stat().st_mode & 0o7777 for name in ("a", "b", "b/run")]
    assert modes == [0o444, 0o555, 0o555]


@pytest.mark.parametrize(
    ("script", "keys", "words"),
    [
        ("ln -s .. out", {"source": "out/private"}, "leads out"),
        ("ln -s ../private out", {}, "leads out"),
        ("mkdir out; ln -s $PWD/../private out/x", {}, "leads out"),
        ("mkdir out; echo x >beside; ln -s ../beside out/x", {}, "leads out"),
        ("mkdir out; echo x >out/y; ln -s ../a/y out/x", {}, "leads out"),
        ("mkdir -p out/d; ln -s .. out/d/up; ln -s d/up/.. out/x", {}, "leads out"),
        ("mkdir out; mkfifo out/pipe", {}, "not a file"),
        ("true", {}, "there is no out"),
        ("touch out", {}, "is empty"),
        ("mkdir out", {}, "is empty"),
        ("echo x >out", {"sha256": "0" * 64}, "expected_sha256"),
        ("mkdir out; echo x >out/x", {"executable": True}, "cannot be executable"),
        ("echo x >out", {"members": ("x",)}, "is a file"),
        ("mkdir out; echo x >out/x", {"members": ("y",)}, "member y"),
        ("mkdir -p out/d; echo x >out/d/x; ln -s d out/e", {"members": ("e/x",)}, "member e/x"),
    ],
)
def test_an_artifact_that_escapes_or_is_not_as_declared_is_refused(seal, script, keys, words):
    with pytest.raises(Refusal, match=words):
        seal(script, **keys)


def test_a_large_artifact_is_streamed(seal, tmp_path):
    tracemalloc.start()
    try:
        seal("truncate -s 48M out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "release/a").stat().st_size == 48 << 20
    assert peak < 8 << 20


@respx.mock
def test_an_input_reaches_only_its_own_runner_before_the_first_step(tmp_path):
    respx.get(URL).respond(302, headers={"Location": "https://mirror.invalid/data"})
    respx.get("https://mirror.invalid/data").respond(content=DATA)
    (tmp_path / "source").mkdir()
    build = replace(
        EMPTY_BUILD,
        runners={"one": Runner(), "two": Runner()},
        inputs=(PINNED,),
        steps=(
            Step("a", "one", ("cp", "data", "../copy"), "in", {}, {}),
            Step("b", "two", ("touch", "b"), ".", {}, {}),
        ),
    )

    async def run():
        runner = steps.StepRunner(WorkDirectory(str(tmp_path)), str(tmp_path / "log"), None, Exits())
        return await runner.run_all(build, set())

    workspaces = asyncio.run(run())
    assert [sorted(os.listdir(workspaces[name])) for name in (None, "one", "two")] == [[], ["copy", "in"], ["b"]]
    assert (tmp_path / workspaces["one"] / "copy").read_bytes() == DATA


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (httpx.Response(200, content=b"other bytes"), "not its pinned"),
        (httpx.Response(200), "is empty"),
        (httpx.Response(404), "HTTP 404"),
        (httpx.Response(302, headers={"Location": "http://files.invalid/data"}), "not https"),
        (httpx.Response(302, headers={"Location": URL}), "redirects"),
        (httpx.ReadTimeout(""), "ReadTimeout"),
    ],
)
@respx.mock
def test_an_input_that_is_not_what_was_pinned_is_refused(tmp_path, answer, words):
    respx.get(URL).mock(**{"side_effect" if isinstance(answer, Exception) else "return_value": answer})
    with pytest.raises(Refusal, match=words):
        asyncio.run(downloads.fetch(PINNED, str(tmp_path)))


@respx.mock
def test_an_input_is_not_written_through_a_link_or_past_the_limit(tmp_path, monkeypatch):
    respx.get(URL).respond(content=DATA)
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/in").symlink_to("..")
    with pytest.raises(Refusal, match="leads out"):
        asyncio.run(downloads.fetch(PINNED, str(tmp_path / "workspace")))
    monkeypatch.setattr(downloads, "MAX_BYTES", 4)
    with pytest.raises(Refusal, match="larger than"):
        asyncio.run(downloads.fetch(PINNED, str(tmp_path)))
