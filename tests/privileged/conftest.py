"""These tests start units and change the firewall, so they run only in a machine that scripts/booted made."""

import os
import tempfile
from pathlib import Path

import pytest

from reconciler.linux import processes
from tests.privileged.machine import Machine, Nginx


@pytest.fixture(scope="session", autouse=True)
def _booted():
    if b"container=reconcile-tests\0" not in processes.proc(1, "environ"):
        (pytest.fail if "CI" in os.environ else pytest.skip)("run it as root with ./scripts/test --privileged")


@pytest.fixture
def host(request):
    """Not in pytest's directory, which only root can enter. A test may name another parent."""
    directory = Path(tempfile.mkdtemp(dir="/srv")) if not hasattr(request, "param") else Path(request.param)
    directory.mkdir(exist_ok=True)
    directory.chmod(0o755)
    made = Machine(directory)
    yield made
    made.close()


@pytest.fixture
def nginx(host):
    made = Nginx(host.directory / "nginx")
    yield made
    made.close()
