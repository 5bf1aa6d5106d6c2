"""The rules between a binding and its recipe. Findings are placed in the binding, as that is what grants things."""

from collections.abc import Iterable, Iterator

from reconciler.desired.binding_schema import PRESENCE_IDENTITY, Binding, ExternalCapabilityTable
from reconciler.desired.problems import Finding, Key
from reconciler.desired.recipe_schema import DependencyTable, Recipe, ServiceTable
from reconciler.desired.rules.within_recipe import ACTIVATION_CREDENTIAL, MEMBER_BIND, STATE_ARGUMENT
from reconciler.wire import contract, expected


def check(target_name: str, binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    if recipe.target != target_name:
        cause = f"is {target_name}, but the recipe's is {recipe.target}"
        yield Finding(("target",), cause, f'set target = "{recipe.target}"')
    if bool(recipe.static_release) != (binding.workload.driver == "static-release"):
        cause = "static-release goes with a recipe's [static_release], and only with it"
        yield Finding(("workload", "driver"), cause, "change it")
    if repository := binding.repository:
        key = ("repository", "gitlinks")
        yield from _same_names(key, "submodule", given=repository.gitlinks, used=recipe.required_gitlinks)
    if binding.runners:
        yield from _same_names(("runners",), "runner", given=binding.runners, used=recipe.runners)
    for name in sorted(recipe.runners):
        yield from _runner(name, binding, recipe)
    yield from _workload(binding, recipe)
    if recipe.service:
        yield from _variables(binding, recipe, recipe.service)
        yield from _arguments(binding, recipe.service)
        yield from _route(binding, recipe.service)
    yield from _capabilities(binding, recipe)


def external_provider(binding: Binding, need: DependencyTable) -> ExternalCapabilityTable | None:
    """Return the binding's provider for a dependency. Of several that would do, the first by name is taken."""
    offers = [
        offer
        for offer in binding.external_capabilities
        if offer.identity == need.identity and offer.capacity >= need.minimum_capacity
    ]
    return min(offers, key=lambda offer: (offer.provider_id, offer.endpoint), default=None)


def _same_names(key: Key, noun: str, *, given: Iterable[str], used: Iterable[str]) -> Iterator[Finding]:
    """Require that the binding gives exactly the names that the recipe uses."""
    for name in sorted(set(used) - set(given)):
        yield Finding(key, f"the recipe uses the {noun} {name}, which is not here", "add it")
    for name in sorted(set(given) - set(used)):
        yield Finding((*key, name), f"the recipe uses no such {noun}", "remove it")


def _runner(name: str, binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    key, runner, stamp = ("runners", name), binding.runner(name), recipe.source_stamp_environment
    steps = [step for step in recipe.steps if step.runner == name]
    has_downloads = any(download.runner == name for download in recipe.external_inputs)
    has_artifacts = any(artifact.runner == name for artifact in recipe.artifacts)
    if (has_downloads or has_artifacts) and "artifact-write" not in runner.granted:
        yield Finding((*key, "affordances"), "the recipe needs artifact-write", "add it")
    if (has_downloads or steps) and "source-read" not in runner.granted:
        yield Finding((*key, "affordances"), "the recipe needs source-read", "add it")

    supplied = runner.environment.keys() | runner.secret_files.keys()
    for step in steps:
        if runner.allowed_programs and step.program not in runner.allowed_programs:
            yield Finding((*key, "allowed_programs"), f"the step {step.id} runs {step.program}", "allow it")
        for variable in sorted(set(step.required_environment) - supplied):
            yield Finding((*key, "environment"), f"the step {step.id} needs the variable {variable}", "supply it")
    if steps and stamp in supplied:
        yield Finding((*key, "environment"), f"defines {stamp}, the source stamp", "remove it")

    runs_on_this_host = runner.driver == "host-native" and not binding.is_remote
    if runs_on_this_host:
        if steps and stamp[0].isdigit():
            yield Finding(key, "the source stamp starts with a digit, which host-native cannot pass on", "rename it")
    elif has_downloads and runner.network_profile in (None, "none"):
        cause = "the recipe downloads inputs for it, which needs a network"
        yield Finding((*key, "network_profile"), cause, "name one")


def _workload(binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    workload = binding.workload
    if binding.process_write_lease and not recipe.stateful:
        yield Finding(("process_write_lease",), "has no use, as no state slot has a writer", "remove it")
    if workload.state_root and not recipe.state:
        yield Finding(("workload", "state_root"), "has no use, as the recipe has no [state]", "remove it")
    if workload.state_group and not (recipe.state or workload.read_write_paths):
        yield Finding(("workload", "state_group"), "has no use without [state] or `read_write_paths`", "remove it")
    if workload.carry and workload.carry.destination in {artifact.destination for artifact in recipe.artifacts}:
        yield Finding(("workload", "carry", "destination"), "is also an artifact's", "rename it")


def _variables(binding: Binding, recipe: Recipe, service: ServiceTable) -> Iterator[Finding]:
    supplied = _supplied_variables(binding)
    # The recipe's own rules tie the contract's variables to its route and its state.
    automatic = {contract.BUNDLE, contract.CANDIDATE_BIND, contract.WRITE_LEASE, PRESENCE_IDENTITY}
    if binding.route:
        automatic |= {"HOST", "PORT"}
    if recipe.state:
        automatic.add(contract.STATE_DIRECTORY)
    for name in sorted(set(service.required_environment) - supplied.keys() - automatic):
        cause = f"the recipe requires the variable {name}"
        yield Finding(("workload", "environment"), cause, "supply it, here or as a secret")
    listed = {*service.required_environment, *service.optional_environment}
    for name in sorted(supplied.keys() - listed):
        cause = f"supplies {name}, which the recipe does not list"
        yield Finding(supplied[name], cause, "remove it, or list it there")
    if PRESENCE_IDENTITY in listed and not binding.is_remote:
        cause = f"the recipe lists {PRESENCE_IDENTITY}"
        yield Finding(("workload", "driver"), cause, "only host-actuator passes that by name")


def _supplied_variables(binding: Binding) -> dict[str, Key]:
    """Return each variable that the binding gives the app, with the key that does so."""
    workload = binding.workload
    keys: dict[str, Key] = {name: ("workload", "environment", name) for name in workload.environment}
    keys |= {name: ("workload", "secret_files", name) for name in workload.secret_files}
    keys.pop(PRESENCE_IDENTITY, None)
    if binding.route and binding.route.member:
        keys[MEMBER_BIND] = ("route", "member")
    if binding.is_remote:
        keys[ACTIVATION_CREDENTIAL] = keys[PRESENCE_IDENTITY] = ("workload", "driver")
    return keys


def _arguments(binding: Binding, service: ServiceTable) -> Iterator[Finding]:
    key, workload = ("workload", "argument_bindings"), binding.workload
    given = set(workload.argument_bindings)
    takes_state = STATE_ARGUMENT in service.bound_arguments
    if takes_state:
        given.add(STATE_ARGUMENT)  # It need not be written, as it is always the state directory.
    yield from _same_names(key, "argument", given=given, used=service.bound_arguments)
    if takes_state and workload.argument_bindings.get(STATE_ARGUMENT) not in (None, workload.state_root):
        yield Finding((*key, STATE_ARGUMENT), "differs from `workload.state_root`", "make them equal, or remove this")


def _route(binding: Binding, service: ServiceTable) -> Iterator[Finding]:
    if not binding.route:
        if service.route_required:
            yield Finding(("route",), "is missing, and the recipe requires one", "add [route] with a `stable_endpoint`")
    elif not service.route_required:
        yield Finding(("route",), "has no use, as the recipe does not say `route_required`", "remove it")
    elif binding.route.transport != service.transport:
        yield Finding(("route", "stable_endpoint"), f"the recipe's transport is {service.transport}", "use that scheme")


def _capabilities(binding: Binding, recipe: Recipe) -> Iterator[Finding]:
    key = ("external_capabilities",)
    for need in recipe.dependencies:
        if need.kind == expected.EXTERNAL and not external_provider(binding, need):
            cause = f"the recipe needs an external provider of {need.label} with capacity {need.minimum_capacity}"
            yield Finding(key, cause, "add one")
    reasons = {conflict.capability: conflict.reason for conflict in recipe.conflicts}
    for index, offer in enumerate(binding.external_capabilities):
        if offer.capability in reasons:
            yield Finding((*key, index), f"the recipe conflicts with it: {reasons[offer.capability]}", "remove it")
