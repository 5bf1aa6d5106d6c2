import os
import tempfile
from pathlib import Path

import pytest

from tests.recipes.projects import Project
from tests.support.host import Host


@pytest.fixture
def project(host):
    return Project(host)


@pytest.fixture
def open_host():
    """In a directory that any user can pass through, so that under root each role gets its own uid."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        made = Host(Path(directory), run_as=None)
        made.environment["PATH"] = f"/usr/bin:/bin:{os.environ['PATH']}"
        yield made
        made.close()
