"""Reference data that is kept beside the checkout, not in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared"


def path(*parts):
    """A path in the reference data. Without the data a test skips, but under CI it fails."""
    if not ROOT.is_dir():
        reason = f"the reference data is not at {ROOT}"
        if "CI" in os.environ:
            pytest.fail(reason)
        pytest.skip(reason)
    return ROOT.joinpath(*parts)
