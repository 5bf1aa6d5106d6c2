import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.host import ROOT, Host  # noqa: E402


@pytest.fixture
def host(tmp_path):
    made = Host(tmp_path)
    yield made
    made.close()


@pytest.fixture
def open_host():
    """Under root with default settings, in a place that other users can pass through."""
    if not ROOT:
        pytest.skip("only root can give apps users of their own")
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        made = Host(Path(directory), run_as=None)
        yield made
        made.close()
