"""A small project in a git repository, whose one step is a shell script that the test supplies."""

import os
import shutil
import subprocess

import pytest
import tomli_w

from tests.recipes import documents as d

RECIPE_PATH = "deployment/idunn/recipe.toml"
SERVER = """#!/usr/bin/env python3
import http.server, os, sys
print(sys.argv[1:])
os.chdir("out")
address = os.environ["HOST"], int(os.environ["PORT"])
http.server.ThreadingHTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""
RECIPE = {
    "schema": "gamecult.idunn.target_declaration.v1",
    "target": "web",
    "source_stamp_environment": "COMMIT",
    "steps": [{"id": "build", "phase": "build", "runner": "shell", "argv": ["sh", "-e", "build.sh"]}],
    "artifacts": [
        {"id": "server", "source_kind": "worktree-tree", "source": "server.py", "destination": "server"},
        {"id": "out", "source_kind": "runner-output", "runner": "shell", "source": "out", "destination": "out"},
    ],
    "service": {
        "executable_artifact": "server",
        "transport": "http",
        "route_required": True,
        "health": {"contract": "web.health"},
        "required_environment": [d.BUNDLE, d.BIND],
    },
}


def git(directory, *arguments, stdin=None):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", directory, *arguments]
    return subprocess.run(
        command, env=environment, input=stdin, text=True, check=True, stdout=subprocess.PIPE
    ).stdout.strip()


def commit(directory):
    git(directory, "add", ".")
    git(directory, "commit", "--quiet", "--allow-empty", "--message=change")
    return git(directory, "rev-parse", "HEAD")


def require(program):
    if not shutil.which(program):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{program} is not installed")


class Project:
    """Its app serves the files that the build leaves in `out`."""

    def __init__(self, host, name="web"):
        self.host, self.name, self.path = host, name, host.directory / f"{name}-project"
        self.path.mkdir()
        git(self.path, "init", "--quiet", "--initial-branch=main")
        d.write(self.path / "server.py", SERVER)

    def write(self, version=1, *, script="", recipe=None):
        d.write(self.path / "version", str(version))
        d.write(self.path / "build.sh", f"mkdir -p out; cp version out; printf %s $COMMIT >out/commit\n{script}\n")
        d.write(self.path / RECIPE_PATH, d.edit(RECIPE | {"target": self.name}, recipe or {}))

    def commit(self, version=1, **keys):
        self.write(version, **keys)
        return commit(self.path)

    def bind(self, changes=None):
        binding = {
            "repository": {"origin": str(self.path)},
            "workload": {"health_path": "/version"},
            "route": {"stable_endpoint": f"http://127.0.0.1:{self.host.port(self.name)}"},
        }
        self.host.write(self.name, tomli_w.dumps(d.edit(binding, changes or {})))

    def up(self, status=0):
        return self.host.run("up", self.name, status=status)

    def served(self, file="version"):
        status, body = self.host.get(self.name, f"/{file}")
        assert status == 200, body
        return body
