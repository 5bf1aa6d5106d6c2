"""Real servers, bound as the docs bind them, and their own clients."""

import glob
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.host import PYTHON, eventually

PAGE = Path(__file__).parents[2] / "docs/software.md"
PASSWORD = "correct horse"


def require(program, found):
    if not found:
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{program} is not installed")
    return found


def documented(heading):
    return re.search(rf"^## {heading}\n.*?```toml\n(.*?)```", PAGE.read_text(), re.DOTALL | re.MULTILINE)[1]


def bind_postgresql(host):
    directory = require("postgresql", glob.glob("/usr/lib/postgresql/*/bin"))[-1]
    (password := host.directory / "password").write_text(PASSWORD)
    password.chmod(0o600)
    text = documented("PostgreSQL").replace("/usr/lib/postgresql/15/bin", directory)
    host.write("db", text.replace("/etc/postgres-password", str(password)).replace("5432", str(host.port("db"))))


def bind_redis(host, without=""):
    require("redis-server", shutil.which("redis-server"))
    host.write("redis", documented("Redis").replace("6379", str(host.port("redis"))).replace(without, ""))


def bind_celery(host):
    celery = str(Path(PYTHON).with_name("celery"))
    host.write("worker", documented("Celery").replace(".venv/bin/celery", celery).replace("../shop", "../source"))


def psql(host, **keys):
    address = f"host=127.0.0.1 port={host.port('db')} user=postgres password='{PASSWORD}'"
    command = ["psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", address]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **keys)


def sql(host, statement):
    """Its output. A server that has just started turns clients away for a moment, so that is waited out."""

    def attempt():
        client = psql(host, stderr=subprocess.PIPE)
        printed, said = client.communicate(statement)
        assert client.returncode in (0, 2), said
        return client.returncode == 0 and [printed.strip()]

    return eventually(attempt)[0]
