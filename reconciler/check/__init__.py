"""`reconcile check`: validates recipes and bindings with no home, nginx, network or root."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from reconciler.check import changes, files
from reconciler.check.files import Survey
from reconciler.desired import apply_recipe, claims, ordering, to_target
from reconciler.desired.findings import Finding
from reconciler.desired.recipe_schema import Artifact, Recipe
from reconciler.desired.rules import binding_vs_recipe
from reconciler.model.build import Tree
from reconciler.observed.releases import sources


def check(paths: Sequence[str], base: str | None = None) -> dict[str, Any]:
    survey = files.survey(paths)
    if not survey.seen:
        survey.note(os.path.abspath(paths[0]), "no recipe or binding was found")
    for binding in survey.bindings:
        survey.problems += binding.document.place(_pair(binding))
        if feature := to_target.unbuilt(binding.model):
            survey.note(binding.document.file, f"it needs {feature}, which is not built, so a deploy is refused")
    for recipe in survey.recipes.values():
        if feature := apply_recipe.unbuilt(recipe.model):
            survey.note(recipe.document.file, f"it has {feature}, which is not built, so a deploy is refused")
    directories = defaultdict(list)
    for binding in survey.bindings:
        directories[os.path.dirname(binding.document.file)].append(binding)
    for neighbours in directories.values():
        _across(survey, neighbours)
    found = changes.since(base, survey, paths) if base else []
    problems = sorted(
        set(survey.problems), key=lambda problem: (problem.file, problem.line, problem.key, problem.cause)
    )
    return {
        "ok": not problems and not any(change.breaking for change in found),
        "checked": len(survey.seen),
        "rejected": [problem.as_json() for problem in problems],
        "notes": survey.notes,
        "changes": [asdict(change) for change in found],
    }


def _pair(binding: files.BindingFile) -> Iterator[Finding]:
    recipe = binding.recipe
    if recipe is None:
        return
    findings = list(binding_vs_recipe.check(binding.target.name, binding.model, recipe.model))
    yield from findings
    if not findings:
        binding.target = apply_recipe.join(binding.target, binding.model, recipe.model, sources.UNKNOWN, "")
    if isinstance(source := binding.target.source, Tree):
        for artifact in recipe.model.artifacts:
            if not artifact.runner and (fault := _artifact_fault(source, recipe.model, artifact)):
                yield ("source", "directory"), f"the artifact {artifact.id} {fault}", "correct the recipe"


def _artifact_fault(source: Tree, recipe: Recipe, artifact: Artifact) -> str | None:
    """What is taken from the untouched source can be judged before any build."""
    path = f"{source.directory}/{artifact.source}"
    if not os.path.exists(path):
        return f"is not at {path}"
    if not os.path.isdir(path):
        return "is a file, so it has no `executable_members`" if artifact.executable_members else None
    is_program = recipe.service and recipe.service.executable_artifact == artifact.id
    return "is a directory, so it cannot be executable" if artifact.executable or is_program else None


def _across(survey: Survey, neighbours: list[files.BindingFile]) -> None:
    taken, named = claims.Claims(), dict[str, files.BindingFile]()
    for binding in neighbours:
        first = named.setdefault(binding.target.name, binding)
        findings = (
            list(taken.conflicts(binding.target))
            if first is binding
            else [claims.namesake(first.target, binding.target)]
        )
        survey.problems += binding.document.place(findings)
        taken.add(binding.target)
    graph = ordering.needs(binding.target for binding in named.values())
    for cycle in ordering.cycles(graph):
        for name in cycle[1:]:
            survey.problems += named[name].document.place([ordering.finding(named[name].target, cycle)])
    for name, others in graph.items():
        for other in sorted(set(others) - named.keys()):
            survey.note(named[name].document.file, f"it needs {other}, which no checked binding beside it names")
