import pytest

from tests.odin.fleet import Fleet


@pytest.fixture(scope="package")
def shared_fleet(tmp_path_factory):
    made = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        made.bring_up()
        yield made
    finally:
        made.close()


@pytest.fixture
def fleet(shared_fleet):
    """All three targets serving, whatever an earlier test did to them."""
    shared_fleet.fault.unlink(missing_ok=True)
    shared_fleet.settle()
    return shared_fleet
