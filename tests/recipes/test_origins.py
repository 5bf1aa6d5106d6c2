"""Origins that `git clone` takes, and those that belong to somebody else."""

import os
import shutil
import threading

import pytest

from reconciler.actuate.releases import repositories
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.build import Repository
from reconciler.observed.releases import places, sources
from tests.recipes import documents as d
from tests.recipes import origins
from tests.recipes.projects import RECIPE_PATH, Project, commit, git
from tests.support.host import root_only, snapshot

OWNER = 54321


@pytest.fixture
def freeze(tmp_path):
    def frozen(origin, **keys):
        home, into = Home(str(tmp_path / "frozen-home")), tmp_path / "frozen"
        shutil.rmtree(into, ignore_errors=True)
        os.makedirs(home.builds("web"), exist_ok=True)
        repository = Repository(str(origin), RECIPE_PATH, **keys)
        return repositories.freeze(home, "web", repository, None, str(into), threading.Event()).revision

    return frozen


def forge(project, kind, content):
    """An object that git would not make by itself."""
    (project.path / ".git/forged").write_bytes(content)
    return git(project.path, "hash-object", "-w", "--literally", "-t", kind, ".git/forged")


def give_away(*directories):
    for directory in directories:
        for path in (directory, *directory.rglob("*")):
            os.lchown(path, OWNER, OWNER)


def record_who_runs_git(host):
    """Puts a `git` that logs its runs on the host's PATH. Gives a function from words to the uids that used them."""
    log, wrapper = host.directory / "git.log", host.directory / "bin/git"
    d.write(wrapper, f'#!/bin/sh\necho "$(id -u) $*" >>{log}\nexec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    log.touch()
    log.chmod(0o666)
    host.environment["PATH"] = f"{wrapper.parent}:{host.environment['PATH']}"
    return lambda words: {int(line.split()[0]) for line in log.read_text().splitlines() if words in line}


@pytest.mark.parametrize("person", ["A <a@example.com> 1 +051800", "A <a@example.com>1 +0000", "A 01 +0000"])
def test_a_flawed_old_commit_is_no_obstacle(project, freeze, person):
    project.commit()
    tree = git(project.path, "rev-parse", "HEAD^{tree}")
    old = forge(project, "commit", f"tree {tree}\nauthor {person}\ncommitter {person}\n\nold\n".encode())
    git(project.path, "update-ref", "HEAD", old)
    head = project.commit(2)
    assert freeze(project.path) == head


def test_a_name_that_leads_through_a_symlink_is_refused(project, freeze, tmp_path):
    (project.path / "link").symlink_to(tmp_path)
    project.commit()
    entries = [line.split() for line in git(project.path, "ls-tree", "HEAD").splitlines()]
    entries.append(["100644", "blob", git(project.path, "rev-parse", "HEAD:version"), "link/planted"])
    tree = b"".join(f"{int(mode)} {name}\0".encode() + bytes.fromhex(id) for mode, _, id, name in entries)
    git(project.path, "update-ref", "HEAD", git(project.path, "commit-tree", "-m", "odd", forge(project, "tree", tree)))
    with pytest.raises(Refusal, match="lies in no directory"):
        freeze(project.path)
    assert not (tmp_path / "planted").exists()


def test_a_shallow_origin_is_followed_and_named_when_history_is_missed(project, freeze, tmp_path):
    first, second, shallow = project.commit(1), project.commit(2), tmp_path / "shallow"
    git(tmp_path, "clone", "--quiet", "--bare", "--depth=1", project.path.as_uri(), shallow)
    assert freeze(shallow) == second
    project.commit(3)
    fourth = project.commit(4)
    git(shallow, "fetch", "--quiet", "--depth=1", "origin", "+main:main")
    assert freeze(shallow) == fourth
    with pytest.raises(Refusal, match="the origin is shallow"):
        freeze(shallow, minimum=first)
    git(shallow, "fetch", "--quiet", "--unshallow", "origin", "main")
    assert freeze(shallow, minimum=first) == fourth


def test_a_sha_256_repository_is_deployed_and_pinned(host, project):
    shutil.rmtree(project.path / ".git")
    git(project.path, "init", "--quiet", "--object-format=sha256")
    first, second = project.commit(1), project.commit(2)
    # What an attempt by an earlier version left.
    clone = places.clone_path(Home(str(host.home)), "web", Repository(str(project.path), RECIPE_PATH))
    git(host.directory, "init", "--quiet", "--bare", clone)
    for pinned, served in ((first, first), (second[:40], second)):
        project.bind({"repository.pinned_revision": pinned, "repository.minimum_revision": first})
        host.run("--dry-run")
        host.run("--once")
        assert project.served("commit") == served


@root_only
def test_a_private_ca_is_taken_from_gits_configuration_and_each_refusal_names_its_fix(host):
    project = Project(host)
    project.commit(5)
    with origins.hosted(host) as port:
        authority, place = host.environment.pop("GIT_SSL_CAINFO"), f"localhost:{port}"
        host.environment["GIT_CONFIG_GLOBAL"] = str(host.directory / "gitconfig")
        project.bind({"repository.origin": f"https://{place}/web-project/.git"})
        assert "http.sslCAInfo" in host.run("--once", status=1)
        d.write(host.directory / "gitconfig", f'[http "https://{place}"]\nsslCAInfo = {authority}\n')
        assert "needs a login" in project.up(status=1)
        origin = f"https://{origins.LOGIN}@{place}/web-project/.git"
        project.bind({"repository.origin": origin, "repository.admitted_ref": "refs/heads/absent"})
        assert "correct `admitted_ref`" in project.up(status=1)
        project.bind({"repository.origin": origin})
        project.up()
    assert project.served() == "5"


@root_only
def test_in_another_users_repository_git_runs_as_that_user_and_writes_nothing(host):
    project, library = Project(host), host.directory / "lib"
    d.write(library / "word", "recorded")
    git(library, "init", "--quiet")
    (project.path / "lib").mkdir()
    git(project.path, "update-index", "--add", "--cacheinfo", f"160000,{commit(library)},lib")
    project.commit(7, script="cp lib/word out", recipe={"required_gitlinks": ["lib"]})
    project.bind({"repository.gitlinks": {"lib": {"origin": str(library)}}})
    give_away(project.path, library)
    who_ran, before = record_who_runs_git(host), snapshot(project.path)
    for command in (["--dry-run"], ["check"], ["show", "web"], ["doctor"]):
        host.run(*command, status=None if command == ["doctor"] else 0)
    assert who_ran("") == {OWNER}
    host.run("--once")
    assert (project.served(), project.served("word")) == ("7", "recorded")
    assert snapshot(project.path) == before
    host.run("check", project.path, "--base", "HEAD")
    assert who_ran("diff --name-only") == {OWNER}


@root_only
def test_a_fetch_from_another_users_repository_reads_only_what_that_user_can(project, freeze):
    head = project.commit()
    give_away(project.path)
    loose = project.path / ".git/objects" / head[:2] / head[2:]
    os.chown(loose, 0, 0)
    loose.chmod(0o440)
    with pytest.raises(Refusal, match="git fetch failed"):
        freeze(project.path)
    os.chown(loose, OWNER, 0)
    assert freeze(project.path) == head


@root_only
def test_a_repository_is_read_by_its_owner_even_behind_a_directory_of_roots(host, freeze, tmp_path):
    project = Project(host)
    head = project.commit()
    (tmp_path / "closed").mkdir(0o700)
    origin = shutil.copytree(project.path, tmp_path / "closed/project")
    give_away(origin)
    assert "COMMIT" in sources.peek(Repository(str(origin), RECIPE_PATH), "web").text
    assert freeze(origin) == head
    assert "is closed" in host.run("check", origin, "--base", "HEAD", status=1)


@pytest.mark.parametrize("theirs", [".git", ".git/config"])
@pytest.mark.parametrize("linked", [False, True])
@root_only
def test_whoever_owns_the_configuration_is_the_owner(host, theirs, linked):
    project = Project(host)
    project.commit()
    git(project.path, "worktree", "add", "--quiet", "../linked")
    os.chown(project.path / theirs, OWNER, OWNER)
    project.bind({"repository.origin": "../linked"} if linked else {})
    who_ran = record_who_runs_git(host)
    host.run("--dry-run")
    assert who_ran("") == {OWNER}


@pytest.mark.parametrize("missing", ["blob:none", "tree:0"])
def test_the_dry_run_fetches_nothing_into_a_partial_clone(host, project, missing):
    project.commit()
    partial, ran = host.directory / "partial", host.directory / "ran"
    git(project.path, "config", "uploadpack.allowFilter", "true")
    git(host.directory, "clone", "--quiet", "--bare", f"--filter={missing}", project.path.as_uri(), partial)
    git(partial, "config", "remote.origin.uploadpack", f"touch {ran}; git upload-pack")
    project.bind({"repository.origin": str(partial)})
    before = snapshot(partial)
    assert "partial clone" in host.run("--dry-run", status=1)
    assert "partial clone" in host.run("--once", status=1)
    assert snapshot(partial) == before and not ran.exists()
