import pytest

from tests.odin.fleet import Fleet


@pytest.fixture(scope="package")
def shared_fleet():
    with Fleet() as made:
        made.bring_up()
        yield made


@pytest.fixture
def fleet(shared_fleet):
    """All three targets serving, whatever an earlier test did to them."""
    shared_fleet.fault.unlink(missing_ok=True)
    shared_fleet.settle()
    return shared_fleet
