import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.host import processes_in

DEMO = Path(__file__).parents[2] / "examples" / "streampixels" / "demo.py"


@pytest.fixture
def demo(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, DEMO], env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as run:
        yield run
        for pid in processes_in(tmp_path):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_the_demo_fails_requests_only_for_the_kill_and_leaves_nothing(demo, tmp_path):
    said, _ = demo.communicate(timeout=180)
    rows = re.findall(r"^(\w+) +(\d+) +(\d+) +(\d+) ", said, re.MULTILINE)

    assert demo.returncode == 0, said
    assert [step for step, *_ in rows] == ["deploy", "redeploy", "kill", "recover"]
    for step, served, failed, reloads in rows:
        assert (int(served) > 0, int(failed) > 0, int(reloads)) == (True, step == "kill", 0), said
    assert not processes_in(tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_demo_leaves_nothing(demo, tmp_path):
    assert any(line.startswith("deploy") for line in demo.stdout)
    demo.send_signal(signal.SIGINT)

    assert demo.wait(120) == 130
    assert not processes_in(tmp_path)
    assert not list(tmp_path.iterdir())
