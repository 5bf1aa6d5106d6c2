"""Bindings as an operator or an editor is shown them. The values of variables are masked."""

import json
import re
from typing import Any

import pydantic
import tomli_w

from reconciler.desired.binding import Binding
from reconciler.desired.document import Document
from reconciler.desired.recipe_schema import Recipe
from reconciler.desired.rules import routes
from reconciler.desired.settings import Settings
from reconciler.model.phases import Phase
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


def with_defaults(target: Target) -> dict[str, Any]:
    """What the binding comes to. Keys that do not apply to it are left out."""
    binding = Document(target.file, "").parse(Binding, json.loads(target.binding))
    shown = binding.model_dump(by_alias=True, exclude_none=True, exclude={"placement"})
    shown["deadlines"] = {phase.key: target.deadline(phase) for phase in Phase}
    shown["runtime_identity"]["runtime_id"] = target.identity.runtime_id
    shown["workload"]["descriptors"] = target.workload.descriptors
    shown["workload"] |= {"user": target.workload.user} if target.workload.user else {}
    if binding.run:
        shown["run"]["health_contract"] = target.identity.health_contract
    if binding.route and target.route:
        listener = target.route.listener
        firewall = "ufw" if listener.firewall else "none"
        shown["route"] |= {"driver": routes.driver(binding.route), "route_id": listener.route_id, "firewall": firewall}
    return masked(_tidied({"target": target.name} | shown))


def _tidied(table: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _tidied(value) if isinstance(value, dict) else value for key, value in table.items()}
    whole = {key: int(value) for key, value in inner.items() if isinstance(value, float) and value.is_integer()}
    return {key: value for key, value in (inner | whole).items() if value not in ({}, [])}
