import pytest

from tests.runtime import launcher


@pytest.fixture
def web(tmp_path):
    return launcher.Launcher(tmp_path)


@pytest.fixture
def stateful(tmp_path):
    return launcher.Launcher(tmp_path, stateful=True)
