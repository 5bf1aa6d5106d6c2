"""Selecting a commit and freezing it, with real git."""

import os
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from reconciler.actuate.releases import repositories
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.build import Repository
from tests.recipes import documents as d
from tests.recipes import origins
from tests.recipes.projects import RECIPE_PATH, Project, commit, git
from tests.support.host import root_only

LOCAL_TREE = {"repository": None, "source.directory": "../web-project"}


class Frozen(NamedTuple):
    revision: str
    path: Path


@pytest.fixture
def freeze(project, tmp_path):
    def frozen(**keys):
        home, into = Home(str(tmp_path / "home")), tmp_path / f"frozen-{len(os.listdir(tmp_path))}"
        os.makedirs(home.builds("web"), exist_ok=True)
        repository = Repository(str(project.path), RECIPE_PATH, **keys)
        fetched = repositories.freeze(home, "web", repository, None, str(into), threading.Event())
        return Frozen(fetched.revision, into)

    return frozen


def test_a_commit_is_built_deployed_and_rolled_back_through_nginx(host, project):
    first = project.commit(1)
    project.bind({"repository.origin": project.path.as_uri()})
    host.start()
    host.wait(state="serving")
    assert (project.served(), project.served("commit")) == ("1", first)
    second = project.commit(2)
    project.write("uncommitted")
    project.up()
    assert (project.served(), project.served("commit")) == ("2", second)
    project.commit(3, script="echo the compiler is sad; exit 3")
    said = project.up(status=1)
    assert "the step build" in said and "the compiler is sad" in said
    assert project.served() == "2"
    host.run("rollback", "web")
    assert (project.served(), project.served("commit")) == ("1", first)


def test_a_local_tree_is_built_again_only_when_its_inputs_change(host, project):
    def deployed():
        project.up()
        return project.served(), project.served("build")

    script = "cat /proc/sys/kernel/random/uuid >out/build"
    project.write(1, script=script)
    project.bind(LOCAL_TREE | {"rollout.retain_releases": 2})
    host.start()
    host.wait(state="serving")
    first = project.served(), project.served("build")
    assert deployed() == deployed() == first
    (project.path / "version").chmod(0o755)
    assert deployed() != first
    project.write(2, script=script)
    assert deployed()[0] == "2"
    host.wait(check=lambda _: len(os.listdir(host.home / "targets/web/releases")) == 2)
    host.wait(check=lambda _: [path.name for path in host.home.glob("builds/web/*/*")] == ["sealed"] * 2)


def test_a_pinned_commit_with_its_submodule_is_deployed_from_a_partial_clone(host, project):
    d.write(host.directory / "lib/word", "recorded")
    git(host.directory / "lib", "init", "--quiet")
    recorded = commit(host.directory / "lib")
    d.write(host.directory / "lib/word", "later")
    commit(host.directory / "lib")
    (project.path / "lib").mkdir()
    git(project.path, "update-index", "--add", "--cacheinfo", f"160000,{recorded},lib")
    pinned = project.commit(1, script="cp lib/word out; test ! -e .git", recipe={"required_gitlinks": ["lib"]})
    project.commit(2)
    git(project.path, "config", "uploadpack.allowFilter", "true")
    git(host.directory, "clone", "--quiet", "--no-checkout", "--filter=blob:none", project.path.as_uri(), "partial")
    assert "?" in git(host.directory / "partial", "rev-list", "--objects", "--missing=print", pinned)
    project.commit(3)
    keys = {
        "origin": project.path.as_uri(),
        "pinned_revision": pinned,
        "minimum_revision": pinned,
        "checkout": str(host.directory / "partial"),
        "gitlinks": {"lib": {"origin": "../lib"}},
    }
    project.bind({"repository": keys})
    host.run("--once")
    assert (project.served(), project.served("word")) == ("1", "recorded")


def test_only_a_commit_between_the_minimum_and_the_branchs_head_is_selected(project, freeze):
    first, second = project.commit(1), project.commit(2)
    git(project.path, "switch", "--quiet", "--create", "side")
    side = project.commit(3)
    assert freeze(ref="refs/heads/side").revision == side
    assert freeze(ref="refs/heads/main", minimum=first).revision == second
    for keys, words in (
        ({"pinned": side}, "is not on refs/heads/main"),
        ({"pinned": "1" * 40}, "is not on refs/heads/main"),
        ({"pinned": first, "minimum": second}, "minimum_revision"),
        ({"gitlinks": {"lib": "/absent"}}, "disagree on lib"),
        ({"ref": "refs/heads/absent"}, "refs/heads/absent"),
    ):
        with pytest.raises(Refusal, match=words):
            freeze(**{"ref": "refs/heads/main"} | keys)


def test_a_checkout_must_be_a_clone_of_the_origin(project, freeze, tmp_path):
    head = project.commit()
    git(tmp_path, "init", "--quiet", "--bare", "half-made")
    assert freeze(checkout=str(tmp_path / "half-made")).revision == head
    git(tmp_path / "half-made", "config", "remote.origin.url", "/elsewhere")
    with pytest.raises(Refusal, match="another origin"):
        freeze(checkout=str(tmp_path / "half-made"))
    with pytest.raises(Refusal, match="not a git repository"):
        freeze(checkout=str(project.path / "deployment"))


def test_targets_that_share_a_checkout_deploy_together(host, project, tmp_path):
    project.write(recipe={"target": "api"})
    (project.path / RECIPE_PATH).rename(project.path / "api.toml")
    project.commit(7)
    shared = {"repository.checkout": str(tmp_path / "shared")}
    project.bind(shared)
    project.name = "api"
    project.bind(shared | {"repository.recipe_path": "api.toml"})
    host.run("--once")
    assert host.get("web", "/version") == host.get("api", "/version") == (200, "7")


def test_frozen_files_are_raw_whatever_their_attributes_say(project, freeze):
    d.write(project.path / ".gitattributes", "* text eol=crlf export-subst\nhidden export-ignore\n")
    d.write(project.path / "hidden", "$Format:%H$\n")
    (project.path / "link").symlink_to("deployment/../hidden")
    project.commit()
    assert (freeze().path / "link").read_bytes() == b"$Format:%H$\n"


@pytest.mark.parametrize("already_local", [False, True])
@pytest.mark.parametrize("name", [".git", ".GIT", "git~1", ".git. ", ".g\u200cit", "..", "version"])
def test_a_git_look_alike_or_a_repeated_name_is_refused(project, freeze, tmp_path, name, already_local):
    project.commit()
    entries = git(project.path, "ls-tree", "HEAD")
    blob = git(project.path, "rev-parse", "HEAD:build.sh")
    tree = git(project.path, "mktree", stdin=f"{entries}\n100644 blob {blob}\t{name}\n")
    git(project.path, "update-ref", "HEAD", git(project.path, "commit-tree", "-m", "odd", tree))
    if already_local:
        git(tmp_path, "clone", "--quiet", "--bare", project.path, "clone")
    with pytest.raises(Refusal, match="could pass for"):
        freeze(checkout=str(tmp_path / "clone"))


def test_a_symlink_out_of_the_source_is_refused_before_any_step(host, project, tmp_path):
    (project.path / "leak").symlink_to("../bindings")
    project.commit(script=f"touch {tmp_path}/built")
    for source in ({}, LOCAL_TREE):
        project.bind(source)
        assert "the symlink leak leads out" in host.run("--once", status=1)
    assert not (tmp_path / "built").exists()


@root_only
def test_a_private_https_origin_is_fetched_without_privileges_and_its_login_is_never_shown(host):
    project = Project(host)
    project.commit(5)
    with origins.hosted(host) as port:
        project.bind({"repository.origin": f"https://deploy:mistaken@localhost:{port}/web-project/.git"})
        said = host.run("--once", status=1)
        assert "refused the login (HTTP 401)" in said and "mistaken" not in said
        project.bind({"repository.origin": f"https://{origins.LOGIN}@localhost:{port}/web-project/.git"})
        said = host.run("--dry-run") + host.run("--once")
    assert project.served() == "5"
    configs = list(host.home.glob("builds/web/git-*/config"))
    assert configs and all(config.stat().st_uid != 0 for config in configs)
    assert "open-sesame" not in said + "".join(config.read_text() for config in configs)
