import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.host import Host  # noqa: E402


@pytest.fixture
def host(tmp_path):
    made = Host(tmp_path)
    yield made
    made.close()
