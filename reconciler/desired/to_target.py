"""Fills in a binding's defaults, giving the one `Target` that everything downstream works with."""

import hashlib
import json
import os
import re
from dataclasses import replace

from reconciler.desired import binding as schema
from reconciler.desired import recipe_schema, values
from reconciler.desired.document import Document
from reconciler.desired.rules import bindings, routes
from reconciler.model import build
from reconciler.model import target as model
from reconciler.model.phases import Phase


def load(document: Document, run_as: str | None = None) -> model.Target:
    return lower(*read(document), document.file, run_as)


def read(document: Document) -> tuple[schema.Binding, str]:
    """The binding, and the name of its target."""
    content = document.values()
    if not content:
        document.require([((), "it is empty", "write it, or delete it; deleting a binding withdraws its target")])
    if content.get("schema") == recipe_schema.FORMAT:
        document.require([(("schema",), "this is a recipe, not a binding", "name it from a binding's [source]")])
    binding = document.parse(schema.Binding, content)
    name = binding.target or stem(document.file)
    findings = list(bindings.check(binding))
    if not re.fullmatch(values.ID, name):
        findings.append((("target",), "the file's name cannot be a target's", f"set `target`: {values.ID_FIX}"))
    document.require(findings)
    return binding, name


def stem(file: str) -> str:
    return os.path.basename(file).removesuffix(".toml")


def lower(binding: schema.Binding, name: str, file: str, run_as: str | None = None) -> model.Target:
    """With a recipe, this is only the binding's half. `recipes.complete` adds the other."""
    # Defaults are left out, so that a key added in a later version redeploys nothing.
    written = binding.model_dump(exclude_defaults=True, exclude={"target", "format"}, by_alias=True)
    workload, named = binding.workload, binding.runtime_identity
    secrets = {key: os.path.join(os.path.dirname(file), path) for key, path in workload.secret_files.items()}
    identity = model.Identity(
        named.runtime_id or name,
        (binding.run and binding.run.health_contract) or f"{name}.runtime-health",
        secrets.pop(schema.PRESENCE_IDENTITY, None),
        named.trust_anchor_store,
        named.expected_signer_identity_id,
    )
    deadlines = {phase: getattr(binding.deadlines, phase.key) for phase in Phase}
    target = model.Target(
        name=name,
        file=file,
        digest=digest(written),
        binding=json.dumps(written),
        command=(),
        readiness=_readiness(binding),
        identity=identity,
        environment=workload.environment,
        secret_files=secrets,
        health_path=binding.health_path,
        route=_route(binding.route, name) if binding.route else None,
        workload=_workload(binding, run_as),
        deadlines={phase: seconds for phase, seconds in deadlines.items() if seconds},
        challenge_seconds=binding.supervision.challenge_seconds,
        drain_seconds=binding.rollout.drain_seconds,
        handover_drain_seconds=binding.rollout.handover_drain_seconds,
        retain_releases=binding.rollout.retain_releases,
        profiles=tuple(binding.profiles),
        brake_files=_brake_files(binding.brakes),
        source=_source(binding),
        unbuilt=unbuilt(binding),
    )
    return _with_run(target, binding, binding.run) if binding.run else target


def unbuilt(binding: schema.Binding) -> str | None:
    features = {
        "a static release (`static-release`)": binding.workload.driver == "static-release",
        "the remote host driver (`host-actuator`)": binding.workload.driver == "host-actuator",
        "a member listener (`route.member`)": binding.route and binding.route.member,
        "the selection `signed-release`": binding.repository and binding.repository.selection == "signed-release",
    }
    return next((feature for feature, used in features.items() if used), None)


def with_placeholders(word: str) -> str:
    return word.replace("{host}", model.HOST).replace("{port}", model.PORT)


def passes_descriptors(binding: schema.Binding, default: bool) -> bool:
    return default if binding.workload.descriptors is None else binding.workload.descriptors


def digest(value: object) -> str:
    return "sha256-" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _with_run(target: model.Target, binding: schema.Binding, run: schema.Run) -> model.Target:
    program, *arguments = map(with_placeholders, run.command)
    if "/" in program and not run.directory:
        program = os.path.normpath(os.path.join(os.path.dirname(target.file), program))
    # gunicorn takes inherited descriptors for sockets. `reconciler.runtime` can do without them.
    signs = target.readiness == "signed" and not any("gunicorn" in word for word in run.command)
    contract = binding.workload.state_contract_sha256 or digest(f"{target.name} state")
    return replace(
        target,
        command=(program, *arguments),
        directory=run.directory,
        environment=target.environment | run.environment,
        state=model.State(f"{target.name}.state", contract, writer=True) if run.stateful else None,
        workload=replace(target.workload, descriptors=passes_descriptors(binding, signs)),
        dependencies=tuple(_need(other) for other in run.needs),
    )


def _readiness(binding: schema.Binding) -> model.Readiness:
    if binding.health_path:
        return "plain"
    if binding.health:
        return "connect"
    return "signed" if binding.route else "worker"


def _workload(binding: schema.Binding, run_as: str | None) -> model.Workload:
    given = binding.workload
    sandbox = model.Sandbox(
        given.unit_prefix or model.Sandbox.unit_prefix,
        given.state_group,
        given.network != "none",
        given.memory_mebibytes,
        given.cpu_quota_percent,
        tuple(given.read_only_paths),
        tuple(given.read_write_paths),
        tuple(given.devices),
    )
    return model.Workload(
        driver="systemd-transient" if given.driver == "systemd-transient" else "process",
        user=given.user or run_as,
        candidate_bind=given.candidate_bind,
        release_root=given.release_root,
        runtime_root=given.runtime_root,
        state_root=given.state_root,
        lease_path=binding.process_write_lease.record_path if binding.process_write_lease else None,
        sandbox=sandbox,
        stop_signal=given.stop_signal or (binding.run or model.Workload).stop_signal,
        stop_seconds=given.stop_seconds or (binding.run or model.Workload).stop_seconds,
    )


def _source(binding: schema.Binding) -> build.Tree | build.Repository | None:
    if given := binding.repository:
        gitlinks = {path: link.origin for path, link in given.gitlinks.items()}
        revisions = given.admitted_ref or "HEAD", given.minimum_revision, given.pinned_revision
        return build.Repository(given.origin, given.recipe_path, *revisions, given.checkout, gitlinks)
    return build.Tree(binding.source.directory, binding.source.recipe_path) if binding.source else None


def _brake_files(brakes: schema.Brakes) -> tuple[model.BrakeFile, ...]:
    files = (
        brakes.deployment_store and model.BrakeFile("deployment", brakes.deployment_store),
        brakes.lifecycle_store and model.BrakeFile("lifecycle", brakes.lifecycle_store),
        brakes.steward and model.BrakeFile("deployment", brakes.steward.store, brakes.steward.user),
    )
    return tuple(file for file in files if file)


def _need(name: str) -> model.Dependency:
    wants = model.Capability(f"reconcile.target.{name}", "reconcile.target.v1", "v1")
    return model.Dependency(wants, startup="before-start", target=name, variable=variable_of(name))


def variable_of(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name).upper() + "_URL"


def _route(route: schema.Route, name: str) -> model.Route:
    address = values.split_endpoint(route.stable_endpoint)[1]
    host_nginx = None
    if route.config_path and route.reload_unit:
        host_nginx = model.HostNginx(os.path.normpath(route.config_path), route.reload_unit)
    certificate = None
    if route.certificate and route.certificate_key:
        certificate = model.Certificate(route.certificate, route.certificate_key)
    route_id = route.route_id or name.replace(":", "-")
    names = tuple(route.hosts) or (model.ANY_HOST,)
    firewall = route.firewall == "ufw" if route.firewall else host_nginx is not None
    listener = model.Listener(
        FRONT_DRIVERS[routes.driver(route)], address, route_id, names, certificate, None, host_nginx, firewall
    )
    redirect = None
    if route.redirect_from:
        origin = values.split_endpoint(route.redirect_from)[1]
        redirect = model.Listener("http", origin, route_id, names, redirect_port=address.port, firewall=firewall)
    start, end = route.private_port_start, route.private_port_end
    ports = (start, end) if start and end else None
    return model.Route(route.stable_endpoint, routes.transport(route), listener, redirect, route.private_host, ports)


FRONT_DRIVERS: dict[str, model.Driver] = {"nginx-http": "http", "nginx-stream-tcp": "tcp", "nginx-stream-udp": "udp"}
