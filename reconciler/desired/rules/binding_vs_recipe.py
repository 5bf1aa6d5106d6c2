"""The rules between a recipe and its binding. Findings are placed in the binding, which grants."""

from collections.abc import Iterable, Iterator

from reconciler.desired.binding import PRESENCE_IDENTITY, Binding, ExternalCapability, Runner
from reconciler.desired.findings import Finding, Key
from reconciler.desired.recipe_schema import Dependency, Recipe, Service
from reconciler.desired.rules import bindings, recipes, routes
from reconciler.wire import contract, expected


def check(name: str, binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    workload = binding.workload
    if recipe.target != name:
        yield ("target",), f"is {name}, but the recipe's is {recipe.target}", f'set target = "{recipe.target}"'
    if bool(recipe.static_release) != (workload.driver == "static-release"):
        yield (
            ("workload", "driver"),
            "static-release goes with a recipe's [static_release], and only with it",
            "change it",
        )
    if binding.repository:
        yield from _same(("repository", "gitlinks"), binding.repository.gitlinks, recipe.required_gitlinks, "submodule")
    if binding.runners:
        yield from _same(("runners",), binding.runners, recipe.runners, "runner")
    yield from _runners(binding, recipe)
    if binding.process_write_lease and not recipe.stateful:
        yield ("process_write_lease",), "has no use, as no state slot has a writer", "remove it"
    if workload.state_root and not recipe.state:
        yield ("workload", "state_root"), "has no use, as the recipe has no [state]", "remove it"
    if workload.state_group and not (recipe.state or workload.read_write_paths):
        yield ("workload", "state_group"), "has no use without [state] or `read_write_paths`", "remove it"
    if workload.carry and workload.carry.destination in {artifact.destination for artifact in recipe.artifacts}:
        yield ("workload", "carry", "destination"), "is also an artifact's", "rename it"
    if recipe.service:
        yield from _environment(binding, recipe, recipe.service)
        yield from _arguments(binding, recipe.service)
        yield from _route(binding, recipe.service)
    yield from _capabilities(binding, recipe)


def external_provider(binding: Binding, dependency: Dependency) -> ExternalCapability | None:
    matches = [
        each
        for each in binding.external_capabilities
        if each.identity == dependency.identity and each.capacity >= dependency.minimum_capacity
    ]
    return min(matches, key=lambda each: (each.provider_id, each.endpoint), default=None)


def _same(key: Key, given: Iterable[str], used: Iterable[str], what: str) -> Iterator[Finding]:
    for name in sorted(set(used) - set(given)):
        yield key, f"the recipe uses the {what} {name}, which is not here", "add it"
    for name in sorted(set(given) - set(used)):
        yield (*key, name), f"the recipe uses no such {what}", "remove it"


def _runners(binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    for name in sorted(recipe.runners):
        key, runner = ("runners", name), binding.runners.get(name) or Runner()
        steps = [step for step in recipe.steps if step.runner == name]
        downloads = any(each.runner == name for each in recipe.external_inputs)
        needs = {"source-read"} if steps or downloads else set()
        needs |= {"artifact-write"} if downloads or any(each.runner == name for each in recipe.artifacts) else set()
        for affordance in sorted(needs - bindings.affordances(runner)):
            yield (*key, "affordances"), f"the recipe needs {affordance}", "add it"
        supplied = runner.environment.keys() | runner.secret_files.keys()
        for step in steps:
            if runner.allowed_programs and step.argv[0] not in runner.allowed_programs:
                yield (*key, "allowed_programs"), f"the step {step.id} runs {step.argv[0]}", "allow it"
            for variable in sorted(set(step.required_environment) - supplied):
                yield (*key, "environment"), f"the step {step.id} needs the variable {variable}", "supply it"
        if steps and recipe.source_stamp_environment in supplied:
            yield (*key, "environment"), f"defines {recipe.source_stamp_environment}, the source stamp", "remove it"
        confined = runner.driver == "docker" or binding.workload.driver == "host-actuator"
        if steps and not confined and recipe.source_stamp_environment[0].isdigit():
            yield key, "the source stamp starts with a digit, which host-native cannot pass on", "rename it"
        if downloads and confined and runner.network_profile in (None, "none"):
            yield (*key, "network_profile"), "the recipe downloads inputs for it, which needs a network", "name one"


def _environment(binding: Binding, recipe: Recipe, service: Service) -> Iterator[Finding]:
    workload, remote = binding.workload, binding.workload.driver == "host-actuator"
    places: dict[str, Key] = {name: ("workload", "environment", name) for name in workload.environment}
    places |= {name: ("workload", "secret_files", name) for name in workload.secret_files}
    places.pop(PRESENCE_IDENTITY, None)
    if binding.route and binding.route.member:
        places[recipes.MEMBER_BIND] = ("route", "member")
    if remote:
        places |= dict.fromkeys((recipes.ACTIVATION_CREDENTIAL, PRESENCE_IDENTITY), ("workload", "driver"))
    listed = {*service.required_environment, *service.optional_environment}
    # The recipe's own rules tie the contract's variables to its route and its state.
    automatic = {contract.BUNDLE, contract.CANDIDATE_BIND, contract.WRITE_LEASE, PRESENCE_IDENTITY}
    automatic |= {"HOST", "PORT"} if binding.route else set()
    automatic |= {contract.STATE_DIRECTORY} if recipe.state else set()
    for name in sorted(set(service.required_environment) - places.keys() - automatic):
        yield ("workload", "environment"), f"the recipe requires the variable {name}", "supply it, here or as a secret"
    for name in sorted(places.keys() - listed):
        yield places[name], f"supplies {name}, which the recipe does not list", "remove it, or list it there"
    if PRESENCE_IDENTITY in listed and not remote:
        yield ("workload", "driver"), f"the recipe lists {PRESENCE_IDENTITY}", "only host-actuator passes that by name"


def _arguments(binding: Binding, service: Service) -> Iterator[Finding]:
    key, given = ("workload", "argument_bindings"), binding.workload.argument_bindings
    defaulted = service.bound_arguments & {recipes.STATE_ARGUMENT}
    yield from _same(key, given.keys() | defaulted, service.bound_arguments, "argument")
    if defaulted and given.get(recipes.STATE_ARGUMENT) not in (None, binding.workload.state_root):
        yield (*key, recipes.STATE_ARGUMENT), "differs from `workload.state_root`", "make them equal, or remove this"


def _route(binding: Binding, service: Service) -> Iterator[Finding]:
    if service.route_required and not binding.route:
        yield ("route",), "is missing, and the recipe requires one", "add [route] with a `stable_endpoint`"
    elif binding.route and not service.route_required:
        yield ("route",), "has no use, as the recipe does not say `route_required`", "remove it"
    elif binding.route and routes.transport(binding.route) != service.transport:
        yield ("route", "stable_endpoint"), f"the recipe's transport is {service.transport}", "use that scheme"


def _capabilities(binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    key = ("external_capabilities",)
    for dependency in recipe.dependencies:
        if dependency.kind == expected.EXTERNAL and not external_provider(binding, dependency):
            wanted = f"{'/'.join(dependency.identity)} with capacity {dependency.minimum_capacity}"
            yield key, f"the recipe needs an external provider of {wanted}", "add one"
    reasons = {conflict.capability: conflict.reason for conflict in recipe.conflicts}
    for index, offered in enumerate(binding.external_capabilities):
        if offered.capability in reasons:
            yield (*key, index), f"the recipe conflicts with it: {reasons[offered.capability]}", "remove it"
