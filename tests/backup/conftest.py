import pytest


@pytest.fixture
def backup(host):
    return host.directory / "backup.tar"
