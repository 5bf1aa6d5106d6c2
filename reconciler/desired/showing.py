"""A target's binding as TOML again, with the values of its variables masked."""

import json
from typing import Any

import tomli_w

from reconciler.model.target import Target

MASK = "***"


def compare(before: Target | None, after: Target) -> tuple[str, str]:
    """Both as written. A changed variable shows as changed, though neither value does."""
    old = json.loads(before.binding) if before else {}
    new = json.loads(after.binding)
    return tomli_w.dumps(masked(old)), tomli_w.dumps(masked(new, old))


def masked(table: dict[str, Any], earlier: dict[str, Any] | None = None, *, secret: bool = False) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for key, value in table.items():
        was = earlier.get(key) if earlier else None
        if secret:
            shown[key] = MASK if was in (None, value) else f"{MASK} (changed)"
        elif isinstance(value, dict):
            shown[key] = masked(value, was, secret=key == "environment")
        else:
            shown[key] = value
    return shown
