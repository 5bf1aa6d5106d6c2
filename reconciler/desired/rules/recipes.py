"""The rules within one recipe, including those that would leave no binding able to admit it."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

from reconciler.desired import values
from reconciler.desired.findings import Finding, Key
from reconciler.desired.recipe_schema import Argument, Recipe, Service, State
from reconciler.wire import contract

MEMBER_BIND = "GAMECULT_IDUNN_MEMBER_BIND"
ACTIVATION_CREDENTIAL = "GAMECULT_IDUNN_ACTIVATION_CREDENTIAL"
SUPPLIED_BY_RECONCILER = (
    contract.BUNDLE,
    contract.CANDIDATE_BIND,
    contract.WRITE_LEASE,
    MEMBER_BIND,
    ACTIVATION_CREDENTIAL,
)
STATE_ARGUMENT = "state_root"


def check(recipe: Recipe) -> Iterator[Finding]:
    yield from _build(recipe)
    yield from _artifacts(recipe)
    yield from _capabilities(recipe)
    if bool(recipe.service) == bool(recipe.static_release):
        yield ("service",), "exactly one of [service] and [static_release] is needed", "keep or add one"
    elif recipe.service:
        yield from _service(recipe, recipe.service)
    else:
        for key in ("state", "provides", "dependencies", "conflicts"):
            if getattr(recipe, key):
                yield (key,), "cannot go with a static release, which has no process", "remove it"
    if recipe.state:
        yield from _state(recipe.state)


def unique(table: Key, key: str, found: Sequence[Hashable]) -> Iterator[Finding]:
    seen = set()
    for index, value in enumerate(found):
        if value in seen:
            yield (*table, index, key), "repeats an earlier entry", "change or remove one"
        seen.add(value)


def _build(recipe: Recipe) -> Iterator[Finding]:
    yield from unique(("steps",), "id", [step.id for step in recipe.steps])
    for index, step in enumerate(recipe.steps):
        if not values.is_program(step.argv[0]):
            yield ("steps", index, "argv"), "must start with a program's name", "write no directory and no spaces"
        if recipe.source_stamp_environment in step.required_environment:
            cause = "asks for the source stamp, which no runner may define"
            yield ("steps", index, "required_environment"), cause, "remove it, as every step gets it"
    inputs, artifacts = recipe.external_inputs, {artifact.id for artifact in recipe.artifacts}
    yield from unique(("external_inputs",), "id", [each.id for each in inputs])
    yield from unique(("external_inputs",), "destination", [(each.runner, each.destination) for each in inputs])
    for index, each in enumerate(inputs):
        if each.id in artifacts:
            yield ("external_inputs", index, "id"), "is also an artifact's", "rename one"


def _artifacts(recipe: Recipe) -> Iterator[Finding]:
    declared = {artifact.id: (index, artifact) for index, artifact in enumerate(recipe.artifacts)}
    for key in ("id", "destination"):
        yield from unique(("artifacts",), key, [getattr(artifact, key) for artifact in recipe.artifacts])
    for index, artifact in enumerate(recipe.artifacts):
        if bool(artifact.runner) != (artifact.source_kind == "runner-output"):
            yield ("artifacts", index, "runner"), "goes with runner-output, and only with it", "add or remove it"
        if artifact.executable and artifact.executable_members:
            yield ("artifacts", index, "executable_members"), "cannot be combined with `executable`", "keep one"
    service, migration = recipe.service, recipe.state and recipe.state.migration
    uses: list[tuple[Key, str]] = []
    if service:
        uses.append((("service", "executable_artifact"), service.executable_artifact))
        uses += [(("service", "required_adjacent_artifacts"), name) for name in service.required_adjacent_artifacts]
    if recipe.static_release:
        uses.append((("static_release", "artifact"), recipe.static_release.artifact))
    if migration:
        uses.append((("state", "migration", "executable_artifact"), migration.executable_artifact))
    for place, name in uses:
        if name not in declared:
            yield place, f"names {name}, which is no artifact", f"use one of: {', '.join(declared)}"
    if service and (found := declared.get(service.executable_artifact)) and found[1].executable_members:
        yield ("artifacts", found[0]), "is a directory, so it cannot be the executable_artifact", "make that a file"


def _service(recipe: Recipe, service: Service) -> Iterator[Finding]:
    key, required = ("service", "required_environment"), set(service.required_environment)
    conditions = {
        contract.BUNDLE: (True, "always"),
        contract.CANDIDATE_BIND: (service.route_required, "if and only if `route_required`"),
        contract.WRITE_LEASE: (recipe.stateful, "if and only if a state slot has a writer"),
    }
    for name, (needed, when) in conditions.items():
        if needed != (name in required):
            yield key, f"must list {name} {when}", "add it" if needed else "remove it"
    if MEMBER_BIND in required and not service.route_required:
        yield key, f"lists {MEMBER_BIND}, which needs a route", "remove it"
    if "CREDENTIALS_DIRECTORY" in required:
        yield key, "lists CREDENTIALS_DIRECTORY, which no binding may supply", "ask for each secret by name"
    for name in sorted(required & set(service.optional_environment)):
        yield ("service", "optional_environment"), f"{name} is also required", "list it once"
    if service.route_required and service.transport == "private":
        yield ("service", "transport"), "a private service cannot be routed", "change it, or `route_required`"
    yield from _arguments(("service", "arguments"), service.arguments)
    if recipe.state and STATE_ARGUMENT not in service.bound_arguments:
        cause = "the recipe has [state] but no `state_root` argument, so no binding can admit it"
        yield ("service", "arguments"), cause, 'add { kind = "binding", name = "state_root" }'
    elif not recipe.state and STATE_ARGUMENT in service.bound_arguments:
        cause = "the recipe has a `state_root` argument but no [state], so no binding can admit it"
        yield ("service", "arguments"), cause, "add [state], or remove the argument"


def _arguments(key: Key, arguments: list[Argument]) -> Iterator[Finding]:
    for index, argument in enumerate(arguments):
        needs = "value" if argument.kind == "literal" else "name"
        if argument.model_fields_set != {"kind", needs}:
            yield (*key, index), f"a {argument.kind} argument has `{needs}` and nothing else", "correct it"


def _state(state: State) -> Iterator[Finding]:
    key = ("state", "slots")
    yield from unique(key, "id", [slot.id for slot in state.slots])
    ordered = sorted(enumerate(state.slots), key=lambda entry: entry[1].relative_path.split("/"))
    for (_, one), (index, other) in itertools.pairwise(ordered):
        if values.overlap(one.relative_path, other.relative_path):
            yield (*key, index, "relative_path"), f"overlaps the slot {one.id}", "keep them apart"
    for index, slot in enumerate(state.slots):
        if (slot.writer == "none") != (slot.startup == "open-at-start"):
            yield (*key, index, "startup"), "open-at-start goes with writer none, and only with it", "change one"
        if slot.recovery == "external-authority" and slot.writer != "none":
            yield (*key, index, "recovery"), "external-authority needs writer none", "change one"
    if state.migration:
        yield from _arguments(("state", "migration", "arguments"), state.migration.arguments)
        if state.migration.to_generation != state.schema_generation:
            yield ("state", "migration", "to_generation"), "differs from `schema_generation`", "make them equal"


def _capabilities(recipe: Recipe) -> Iterator[Finding]:
    yield from unique(("provides",), "capability", [each.capability for each in recipe.provides])
    yield from unique(("dependencies",), "capability", [(each.kind, each.capability) for each in recipe.dependencies])
    for index, dependency in enumerate(recipe.dependencies):
        if dependency.kind == "bootstrap" and dependency.startup != "before-start":
            yield ("dependencies", index, "startup"), "a bootstrap dependency starts first", 'set "before-start"'
