"""Completes a target from its recipe."""

import json
from dataclasses import replace

from reconciler.desired import to_target
from reconciler.desired.binding import Binding, Runner
from reconciler.desired.document import Document, Rejected
from reconciler.desired.recipe_schema import Argument, Recipe, Service, State
from reconciler.desired.rules import binding_vs_recipe
from reconciler.desired.rules import recipes as rules
from reconciler.errors import Refusal
from reconciler.model import build, phases
from reconciler.model import target as model
from reconciler.model.target import UNMODIFIED
from reconciler.wire import codec, expected


def read(document: Document) -> Recipe:
    recipe = document.parse(Recipe)
    document.require(rules.check(recipe))
    return recipe


def complete(target: model.Target, document: Document, revision: str) -> model.Target:
    """The binding comes from the target, not from its file, which may have changed since."""
    recipe = read(document)
    binding = Document(target.file, "").parse(Binding, json.loads(target.binding))
    if findings := list(binding_vs_recipe.check(target.name, binding, recipe)):
        raise Rejected(Document.for_lines(target.file).place(findings))
    return replace(join(target, binding, recipe, revision, document.digest), recipe=document.text)


def complete_as(target: model.Target, earlier: model.Target, file: str) -> model.Target:
    """Complete the target from an earlier release's recipe and revision, so that it runs the same files.

    Raises Refusal if the binding would build that revision in another way.
    """
    if earlier.build and earlier.recipe:
        completed = complete(
            target, Document(file, earlier.recipe, earlier.build.recipe_digest), earlier.build.revision
        )
        if completed.build == earlier.build:
            return completed
    raise Refusal(
        "this edit cannot be applied to the release that the rollback returned to, and the source is still at the "
        f"revision that was left; mend the source, or ship it as it is with `reconcile up {target.name}`"
    )


def join(target: model.Target, binding: Binding, recipe: Recipe, revision: str, digest: str) -> model.Target:
    """For a pair that has passed its checks."""
    service = recipe.service
    if service is None:
        return target
    plain = target.readiness in UNMODIFIED
    build = _build(binding, recipe, service, revision, digest)
    words = (_argument(argument, binding) for argument in service.arguments)
    command = (f"./{build.program}", *(map(to_target.with_placeholders, words) if plain else words))
    readiness = target.readiness if plain else readiness_of(recipe)
    return replace(
        target,
        command=command,
        readiness=readiness,
        identity=replace(target.identity, health_contract=service.health.contract),
        workload=replace(target.workload, descriptors=to_target.passes_descriptors(binding, not plain)),
        state=_state(recipe, recipe.state, binding) if recipe.state else None,
        provides=tuple(model.Capability(*each.identity, each.capacity) for each in recipe.provides),
        dependencies=_dependencies(binding, recipe),
        conflicts={conflict.capability: conflict.reason for conflict in recipe.conflicts},
        deadlines={phases.Phase.WARMING: phases.RECIPE_WARMING_SECONDS, **target.deadlines},
        build=build,
        unbuilt=target.unbuilt or unbuilt(recipe),
    )


def readiness_of(recipe: Recipe) -> model.Readiness:
    """Unless the binding asks for the plain class. Odin cannot vouch for itself."""
    is_odin = any(each.capability == expected.ODIN_RENDEZVOUS for each in recipe.provides)
    declared = {(each.kind, each.capability) for each in recipe.dependencies}
    if not is_odin and ("shared-infrastructure", expected.ODIN_RENDEZVOUS) in declared:
        return "odin"
    return "signed" if recipe.service and recipe.service.route_required else "worker"


def unbuilt(recipe: Recipe) -> str | None:
    if recipe.static_release:
        return "a static release (`static_release`)"
    return "a state migration (`state.migration`)" if recipe.state and recipe.state.migration else None


def _argument(argument: Argument, binding: Binding) -> str:
    if argument.name == rules.STATE_ARGUMENT:
        return model.STATE
    return binding.workload.argument_bindings[argument.name] if argument.name else argument.value or ""


def _state(recipe: Recipe, state: State, binding: Binding) -> model.State:
    slots = [list(slot.model_dump().values()) for slot in state.slots]
    derived = codec.digest(codec.dumps([state.schema_generation, slots, None]))
    contract = binding.workload.state_contract_sha256 or derived
    return model.State(state.schema_generation, contract, recipe.stateful, declared=True)


def _dependencies(binding: Binding, recipe: Recipe) -> tuple[model.Dependency, ...]:
    found = []
    for each in recipe.dependencies:
        provider = binding_vs_recipe.external_provider(binding, each) if each.kind == expected.EXTERNAL else None
        external = (provider.provider_id, provider.endpoint.strip()) if provider else None
        wants = model.Capability(*each.identity, each.minimum_capacity)
        found.append(model.Dependency(wants, each.kind, each.startup, external=external))
    return tuple(found)


def _build(binding: Binding, recipe: Recipe, service: Service, revision: str, digest: str) -> build.BuildPlan:
    runners = {name: binding.runners.get(name) or Runner() for name in sorted(recipe.runners)}

    def asked(table: dict[str, str], names: list[str]) -> dict[str, str]:
        return {name: table[name] for name in names if name in table}

    return build.BuildPlan(
        revision=revision,
        recipe_digest=digest,
        stamp_variable=recipe.source_stamp_environment,
        runners={name: _runner(runner) for name, runner in runners.items()},
        inputs=tuple(
            build.Input(each.url, each.sha256, each.runner, each.destination) for each in recipe.external_inputs
        ),
        steps=tuple(
            build.Step(
                step.id,
                step.runner,
                tuple(step.argv),
                step.working_directory,
                asked(runners[step.runner].environment, step.required_environment),
                asked(runners[step.runner].secret_files, step.required_environment),
            )
            for step in recipe.steps
        ),
        artifacts=tuple(
            build.Artifact(
                each.runner,
                each.source,
                each.destination,
                each.expected_sha256,
                each.executable or each.id == service.executable_artifact,
                tuple(each.executable_members),
            )
            for each in recipe.artifacts
        ),
        program=next(each.destination for each in recipe.artifacts if each.id == service.executable_artifact),
    )


def _runner(runner: Runner) -> build.Runner:
    if runner.image is None:
        return build.Runner(runner.cache_root)
    container = build.Container(
        runner.image,
        runner.user,
        runner.network_profile or "none",
        runner.memory_mebibytes or 2048,
        runner.cpu_quota_percent or 100,
        runner.pids_limit or 512,
        runner.tmpfs_mebibytes or 256,
    )
    return build.Runner(runner.cache_root, container)
