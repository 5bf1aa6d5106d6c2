"""The process driver. The systemd driver keeps the same contract in `tests/privileged/test_drivers.py`."""

import os
import subprocess
import sys

import pytest

from tests.drivers.contract import DriverContract
from tests.support.host import root_only

LOOKS_THROUGH_A_COVER = """
import os, subprocess
from reconciler.linux import processes

parent = processes.identify(os.getppid())
subprocess.run(["mount", "-t", "tmpfs", "cover", f"/proc/{parent.pid}"], check=True)
try:
    print(processes.alive(parent))
except OSError as error:
    print(error.strerror)
"""


class TestProcessDriver(DriverContract):
    ending_of_status_3 = "exited with status 3"

    @pytest.fixture
    def driver_name(self):
        return "process"


@root_only
def test_a_process_that_proc_hides_does_not_pass_for_a_dead_one():
    said = subprocess.check_output(["unshare", "--mount", sys.executable, "-c", LOOKS_THROUGH_A_COVER], text=True)
    assert said == f"/proc does not show pid {os.getpid()}\n"
