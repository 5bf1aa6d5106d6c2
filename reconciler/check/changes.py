"""What a recipe change will do on the host, said before it is merged."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.check import files
from reconciler.desired import apply_recipe
from reconciler.desired.recipe_schema import Recipe
from reconciler.desired.rules import binding_vs_recipe
from reconciler.desired.rules import recipes as rules
from reconciler.errors import Refusal
from reconciler.linux import access, gitdirs
from reconciler.linux.git import Git
from reconciler.observed.releases import sources
from reconciler.wire import contract, expected

BUILD_KEYS = ("steps", "external_inputs", "artifacts", "required_gitlinks", "source_stamp_environment")
CLASSES = {"signed": "route proof", "odin": "Odin-correlated", "worker": "worker"}
AUTOMATIC = {*rules.SUPPLIED_BY_RECONCILER, "HOST", "PORT", contract.STATE_DIRECTORY}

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
    _follow_moves(earlier, survey)
    now = [recipe.model for recipe in survey.recipes.values()]
    bound = defaultdict(list)
    for binding in survey.bindings:
        bound[binding.recipe.document.file if binding.recipe else None].append(binding)
    found = []
    for file, old in sorted(earlier.items()):
        new = survey.recipes[file].model if file in survey.recipes else None
        if recipe := new or old:
            found += [Change(file, recipe.target, *effect) for effect in _effects(old, new, bound[file], now)]
    return found


def _effects(
    old: Recipe | None, new: Recipe | None, bound: list[files.BindingFile], now: list[Recipe]
) -> Iterator[Effect]:
    if old is None:
        yield False, "new", "it is new, or was not valid before"
        return
    if new is None:
        yield False, "removed", "it is gone; a binding that still names it cannot deploy"
    elif old != new:
        yield from (*_rollout(old, new, bound), *_state(old, new), *_demands(old, new, bound))
    yield from _capabilities(old, new, now)


def _follow_moves(earlier: dict[str, Recipe | None], survey: files.Survey) -> None:
    """A new file continues a vanished one of the same target, so that moving a recipe hides no change."""
    gone = {old.target: file for file, old in earlier.items() if old and file not in survey.recipes}
    for file in [file for file, old in earlier.items() if old is None]:
        if former := gone.pop(survey.recipes[file].model.target, None):
            earlier[file] = earlier.pop(former)


def _earlier(base: str, survey: files.Survey, paths: Sequence[str]) -> dict[str, Recipe | None]:
    """The recipes that differ from `base`, as they were there."""
    git = _git_around(paths[0])
    if not git.succeeds("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"):
        raise Refusal(f"--base {base} is no commit of the repository at {git.directory}; fetch it first")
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
            with contextlib.suppress(Refusal):
                found[known.get(path, path)] = apply_recipe.read(sources.committed(git, base, relative, path))
    return found


def _git_around(path: str) -> Git:
    """A git in the working tree that holds the path, as that repository's owner."""
    top = gitdirs.working_tree(path if os.path.isdir(path) else os.path.dirname(os.path.abspath(path)))
    directory = gitdirs.find(top) if top else None
    if top is None or directory is None:
        raise Refusal(f"--base needs a git repository, and {os.path.abspath(path)} is in none")
    owner = gitdirs.owner(directory)
    if owner and (closed := access.barrier(top, owner)):
        raise Refusal(
            f"git runs as the owner of {top}, {owner.name}, to whom {closed} is closed; "
            "open that with `chmod o+x`, or move the repository"
        )
    git = Git(top, owner, git_directory=".git")
    git.run("rev-parse", "--git-dir")  # If git cannot open it, its own message says why.
    return git


def _rollout(old: Recipe, new: Recipe, bound: list[files.BindingFile]) -> Iterator[Effect]:
    if changed := [key for key in BUILD_KEYS if getattr(old, key) != getattr(new, key)]:
        yield False, "rebuild", f"it is rebuilt in another way ({', '.join(changed)}), then restarted"
    else:
        yield False, "restart", "it is built as before, and restarted with its new settings"
    if old.stateful or new.stateful:
        yield False, "downtime", "it is stateful, so it is down from the old writer's stop until the new one is ready"
    if old.target != new.target:
        yield True, "target", f"its target was {old.target}, so it needs another binding and starts with no state"
    before, after = (CLASSES[apply_recipe.readiness_of(each)] for each in (old, new))
    plain = bound and all(binding.model.health_path or binding.model.health for binding in bound)
    if before != after and not plain:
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
        for _, cause, _ in binding_vs_recipe.check(binding.target.name, binding.model, new):
            yield True, "binding", f"{os.path.basename(binding.document.file)} no longer fits: {cause}"
    if bound:
        return
    advice = "name the binding too, to check it"
    for demand in sorted((_grants(new) | _needs(new)) - (_grants(old) | _needs(old))):
        yield True, "binding", f"its binding must now supply {demand}; {advice}"
    optional = {f"the variable {name}" for name in new.service.optional_environment} if new.service else set()
    for spare in sorted(_grants(old) - _grants(new) - optional):
        yield True, "binding", f"its binding may no longer supply {spare}; {advice}"


def _grants(recipe: Recipe) -> set[str]:
    """What a binding must supply, and may not supply unasked."""
    asked = {f"the runner {name}" for name in recipe.runners}
    asked |= {f"the submodule {path}" for path in recipe.required_gitlinks}
    if service := recipe.service:
        asked |= {f"the variable {name}" for name in set(service.required_environment) - AUTOMATIC}
        asked |= {f"the argument {name}" for name in service.bound_arguments - {rules.STATE_ARGUMENT}}
        asked |= {f"a route for {service.transport}"} if service.route_required else set()
    return asked


def _needs(recipe: Recipe) -> set[str]:
    """What a binding must supply, and may go on supplying."""
    external = (each for each in recipe.dependencies if each.kind == expected.EXTERNAL)
    asked = {f"an external provider of {'/'.join(each.identity)}" for each in external}
    return asked | {f"the build variable {name}" for step in recipe.steps for name in step.required_environment}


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
            if need.identity == was.identity and need.kind not in ("optional", expected.EXTERNAL)
            if left < need.minimum_capacity
        )
        lost = f"it no longer provides {'/'.join(was.identity)} with capacity {was.capacity}"
        yield bool(stranded), "capability", f"{lost}, which {', '.join(stranded) or 'no checked recipe'} needs"
