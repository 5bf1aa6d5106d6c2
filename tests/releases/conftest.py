import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.releases.sealer import Sealer

FIRST_VERSION = "fd515ac"


@pytest.fixture
def sealer():
    """In a directory that the target's own user can pass through."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Sealer(Path(directory))


@pytest.fixture(scope="session")
def first_version(tmp_path_factory):
    """A directory with the package as it was first released."""
    command = ["git", "-C", Path(__file__).parents[2], "archive", FIRST_VERSION, "reconciler"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {FIRST_VERSION}")
    directory = tmp_path_factory.mktemp("first-version")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


@pytest.fixture(params=["this version", "the first version"])
def seal(request, sealer):
    """Seals the source, and gives the release."""
    if request.param == "this version":
        return sealer.seal
    package = request.getfixturevalue("first_version")
    return lambda: sealer.seal_with(package)
