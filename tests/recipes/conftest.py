import pytest

from tests.recipes.projects import Project


@pytest.fixture
def project(host):
    return Project(host)
