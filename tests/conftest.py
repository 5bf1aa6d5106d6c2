import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.host import ROOT, Host  # noqa: E402


@pytest.fixture
def host():
    """With default settings. The test fails if `down --all` then leaves a process behind."""
    with Host() as made:
        yield made


@pytest.fixture
def open_host(host):
    if not ROOT:
        pytest.skip("only root can give apps users of their own")
    return host
