import pytest

from scripts import generate

PAGES = sorted(generate.DOCS.glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_is_generated_from_the_code_is_current(page):
    assert page.read_text() == generate.refreshed(page.read_text()), "run `python -m scripts.generate`"
