"""What a recipe change will do on the host, said before it is merged."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.check import files
from reconciler.desired import recipes
from reconciler.desired.document import Rejected
from reconciler.desired.recipe import Recipe
from reconciler.desired.rules import pairs
from reconciler.desired.rules import recipes as rules
from reconciler.errors import Refusal
from reconciler.observed.git import Git

BUILD_KEYS = ("steps", "external_inputs", "artifacts", "required_gitlinks", "source_stamp_environment")
CLASSES = {"signed": "route proof", "odin": "Odin-correlated", "worker": "worker"}

Effect = tuple[bool, str, str]
"""Whether it breaks something, its kind, and what it is."""


@dataclass(frozen=True)
class Change:
    file: str
    target: str
    breaking: bool
    kind: str
    message: str


def since(base: str, survey: files.Survey, paths: Sequence[str]) -> list[Change]:
    earlier = _earlier(base, survey, paths)
    now = [recipe.model for recipe in survey.recipes.values()]
    found = []
    for file, old in sorted(earlier.items()):
        new = survey.recipes.get(file)
        if new is None and file in survey.seen:
            continue  # It is invalid, which is reported already.
        effects: list[Effect] = []
        if old is None:
            effects.append((False, "new", "it is new, or was not valid before"))
        elif new is None:
            effects.append((False, "removed", "it is gone; a binding that still names it cannot deploy"))
        elif old != new.model:
            bound = [binding for binding in survey.bindings if binding.recipe is new]
            effects += [*_rollout(old, new.model), *_state(old, new.model), *_demands(old, new.model, bound)]
        effects += _capabilities(old, new.model if new else None, now) if old else ()
        recipe = new.model if new else old
        found += [Change(file, recipe.target, *effect) for effect in effects if recipe]
    return found


def _earlier(base: str, survey: files.Survey, paths: Sequence[str]) -> dict[str, Recipe | None]:
    """The recipes that differ from `base`, as they were there."""
    first = os.path.abspath(paths[0])
    git = Git(first if os.path.isdir(first) else os.path.dirname(first))
    if not git.succeeds("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"):
        raise Refusal(f"--base {base} is no commit of the repository at {git.directory}; fetch it first")
    git = Git(os.fsdecode(git.run("rev-parse", "--show-toplevel")).rstrip("\n"))
    listed = git.run("diff", "--name-only", "--no-renames", "-z", base, "--", "*.toml")
    listed += git.run("ls-files", "--others", "-z", "--exclude-standard", "--", "*.toml")
    known = {os.path.realpath(file): file for file in survey.recipes}
    tops = tuple(f"{os.path.realpath(path)}/" for path in paths)
    found: dict[str, Recipe | None] = {}
    for relative in map(os.fsdecode, listed.split(b"\0")[:-1]):
        path = f"{git.directory}/{relative}"
        if path in known:
            found[known[path]] = None
        if path in known or (path.startswith(tops) and not os.path.exists(path)):
            with contextlib.suppress(Rejected, Refusal):
                found[known.get(path, path)] = recipes.read(git.document(base, relative, path))
    return found


def _rollout(old: Recipe, new: Recipe) -> Iterator[Effect]:
    if changed := [key for key in BUILD_KEYS if getattr(old, key) != getattr(new, key)]:
        yield False, "rebuild", f"it is rebuilt in another way ({', '.join(changed)}), then restarted"
    else:
        yield False, "restart", "it is built as before, and restarted with its new settings"
    if old.stateful or new.stateful:
        yield False, "downtime", "it is stateful, so it is down from the old writer's stop until the new one is ready"
    if old.target != new.target:
        yield True, "target", f"its target was {old.target}, so it needs another binding and starts with no state"
    before, after = (CLASSES[recipes.readiness_of(each)] for each in (old, new))
    if before != after:
        yield True, "readiness", f"its readiness class changes from {before} to {after}"


def _state(old: Recipe, new: Recipe) -> Iterator[Effect]:
    if old.state is None:
        return
    generation = old.state.schema_generation
    if new.state is None:
        yield True, "state", f"it no longer gets its state directory, of the schema {generation}"
    elif new.state.schema_generation != generation:
        change = f"its state schema changes from {generation} to {new.state.schema_generation}"
        yield True, "state", f"{change}: nothing migrates it, and a rollback will need --accept-state"
    elif lost := [slot.id for slot in old.state.slots if slot not in new.state.slots]:
        yield True, "state", f"the state slot {', '.join(lost)} changes, though `schema_generation` does not"


def _demands(old: Recipe, new: Recipe, bound: list[files.BindingFile]) -> Iterator[Effect]:
    """With its bindings at hand the answer is certain. Without, whatever is new is taken to be missing."""
    for binding in bound:
        for _, cause, _ in pairs.check(binding.target.name, binding.model, new):
            yield True, "binding", f"{os.path.basename(binding.document.file)} no longer fits: {cause}"
    for demand in sorted(_asks(new) - _asks(old)) if not bound else ():
        yield True, "binding", f"its binding must now supply {demand}; name the binding too, to check that it does"


def _asks(recipe: Recipe) -> set[str]:
    asked = {f"the runner {name}" for name in recipe.runners}
    asked |= {f"the submodule {path}" for path in recipe.required_gitlinks}
    asked |= {f"the build variable {name}" for step in recipe.steps for name in step.required_environment}
    if service := recipe.service:
        variables = set(service.required_environment) - set(rules.SUPPLIED_BY_RECONCILER)
        asked |= {f"the variable {name}" for name in variables}
        asked |= {f"the argument {name}" for name in service.bound_arguments - {rules.STATE_ARGUMENT}}
        asked |= {f"a route for {service.transport}"} if service.route_required else set()
    return asked


def _capabilities(old: Recipe, new: Recipe | None, now: list[Recipe]) -> Iterator[Effect]:
    for was in old.provides:
        if new and any(each.identity == was.identity and each.capacity >= was.capacity for each in new.provides):
            continue
        left = max(
            (each.capacity for other in now for each in other.provides if each.identity == was.identity), default=0
        )
        stranded = sorted(
            other.target
            for other in now
            for need in other.dependencies
            if need.identity == was.identity and need.kind not in ("optional", "external-operator-binding")
            if left < need.minimum_capacity
        )
        lost = f"it no longer provides {'/'.join(was.identity)} with capacity {was.capacity}"
        yield bool(stranded), "capability", f"{lost}, which {', '.join(stranded) or 'no checked recipe'} needs"
