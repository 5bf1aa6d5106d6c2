"""Bindings as an operator or an editor is shown them. The values of variables are masked."""

import json
import re
from typing import Any

import pydantic
import tomli_w

from reconciler.desired.binding import Binding
from reconciler.desired.recipe import Recipe
from reconciler.desired.settings import Settings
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
        elif key == "origin":
            shown[key] = re.sub(r"//[^/]*@", f"//{MASK}@", value)
        else:
            shown[key] = value
    return shown


def schema(kind: str | None) -> dict[str, Any]:
    formats: dict[str | None, Any] = {
        "binding": Binding,
        "recipe": Recipe,
        "settings": Settings,
        None: Binding | Recipe,
    }
    found = pydantic.TypeAdapter[Any](formats[kind]).json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}
