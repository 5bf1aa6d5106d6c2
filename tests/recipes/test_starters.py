"""Each starter, deployed as it is shipped but for its port."""

import re
import shutil
from pathlib import Path

from tests.recipes.projects import require

STARTERS = Path(__file__).parents[2] / "recipes"


def deploy(host, name):
    copy = shutil.copytree(STARTERS / name, host.directory / name)
    binding = copy / "bindings" / f"{name}.toml"
    binding.write_text(re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{host.port(name)}", binding.read_text()))
    host.environment["RECONCILE_BINDINGS"] = str(binding.parent)
    host.run("--once")
    return copy


def test_the_python_starter_proves_itself_and_serves(host):
    deploy(host, "python-web")
    assert host.get("python-web") == (200, "Hello from Python\n")


def test_the_node_starter_serves_what_its_build_recorded(host):
    require("node")
    deploy(host, "node-web")
    assert re.fullmatch(r"Hello from Node, built from [0-9a-f]{40}\n", host.get("node-web")[1])


def test_the_compiled_starter_keeps_its_count_through_a_deploy_and_a_rollback(host):
    require("cc")
    source = deploy(host, "c-counter") / "counter.c"
    assert host.get("c-counter", body=b"+") == (200, "1\n")
    source.write_text(source.read_text().replace("++count", "count += 10"))
    host.run("up", "c-counter")
    assert host.get("c-counter", body=b"+") == (200, "11\n")
    host.run("rollback", "c-counter")
    assert host.get("c-counter", body=b"+") == (200, "12\n")
