"""Fills in a binding's defaults, giving the one `Target` that everything downstream works with."""

import hashlib
import json
import os
import re

from reconciler.desired import binding as schema
from reconciler.desired import rules, values
from reconciler.desired.document import Document
from reconciler.model import target as model
from reconciler.model.phases import Phase


def load(document: Document, run_as: str | None = None) -> model.Target:
    content = document.values()
    if not content:
        document.require([((), "it is empty", "write the binding, or delete the file to withdraw its target")])
    binding = document.parse(schema.Binding, content)
    name = binding.target or stem(document.file)
    findings = list(rules.check(binding))
    if not re.fullmatch(values.ID, name):
        findings.append((("target",), "the file's name cannot be a target's", f"set `target`: {values.ID_FIX}"))
    document.require(findings)
    return lower(binding, name, document.file, run_as)


def stem(file: str) -> str:
    return os.path.basename(file).removesuffix(".toml")


def lower(binding: schema.Binding, name: str, file: str, run_as: str | None) -> model.Target:
    run, workload = binding.run, binding.workload
    program, *arguments = run.command
    if "/" in program and not run.directory:
        program = os.path.normpath(os.path.join(os.path.dirname(file), program))
    readiness = _readiness(binding)
    # gunicorn takes inherited descriptors for sockets. `reconciler.runtime` can do without them.
    wary = readiness != "signed" or any("gunicorn" in word for word in run.command)
    contract = workload.state_contract_sha256 or digest(f"{name} state")
    deadlines = {phase: getattr(binding.deadlines, phase.key) for phase in Phase}
    # Defaults are left out, so that a key added in a later version redeploys nothing.
    written = binding.model_dump(exclude_defaults=True, exclude={"target", "format"})
    return model.Target(
        name=name,
        file=file,
        digest=digest(written),
        binding=json.dumps(written),
        command=(program, *arguments),
        readiness=readiness,
        identity=model.Identity(name, run.health_contract or f"{name}.runtime-health"),
        directory=run.directory,
        environment=run.environment,
        health_path=run.health_path,
        route=_route(binding.route, name) if binding.route else None,
        state=model.State(f"{name}.state", contract, writer=True) if run.stateful else None,
        workload=model.Workload(
            user=workload.user or run_as,
            candidate_bind=workload.candidate_bind,
            descriptors=not wary if workload.descriptors is None else workload.descriptors,
        ),
        dependencies=tuple(_need(other) for other in run.needs),
        deadlines={phase: seconds for phase, seconds in deadlines.items() if seconds},
        challenge_seconds=binding.supervision.challenge_seconds,
        drain_seconds=binding.rollout.drain_seconds,
        retain_releases=binding.rollout.retain_releases,
    )


def digest(value: object) -> str:
    return "sha256-" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _readiness(binding: schema.Binding) -> model.Readiness:
    if binding.run.health_path:
        return "plain"
    if binding.run.health:
        return "connect"
    return "signed" if binding.route else "worker"


def _need(name: str) -> model.Dependency:
    wants = model.Capability(f"reconcile.target.{name}", "reconcile.target.v1", "v1")
    return model.Dependency(wants, startup="before-start", target=name, variable=variable_of(name))


def variable_of(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name).upper() + "_URL"


def _route(route: schema.Route, name: str) -> model.Route:
    scheme, address = values.split_endpoint(route.stable_endpoint)
    host_nginx = None
    if route.config_path and route.reload_unit:
        host_nginx = model.HostNginx(os.path.normpath(route.config_path), route.reload_unit)
    certificate = None
    if route.certificate and route.certificate_key:
        certificate = model.Certificate(route.certificate, route.certificate_key)
    route_id = route.route_id or name.replace(":", "-")
    names = tuple(route.hosts) or (model.ANY_HOST,)
    firewall = route.firewall == "ufw" if route.firewall else host_nginx is not None
    front = model.Front(
        FRONT_DRIVERS[rules.driver(route)], address, route_id, names, certificate, None, host_nginx, firewall
    )
    redirect = None
    if route.redirect_from:
        origin = values.split_endpoint(route.redirect_from)[1]
        redirect = model.Front("http", origin, route_id, names, redirect_port=address.port, firewall=firewall)
    start, end = route.private_port_start, route.private_port_end
    ports = (start, end) if start and end else None
    return model.Route(route.stable_endpoint, TRANSPORTS[scheme], front, redirect, route.private_host, ports)


FRONT_DRIVERS: dict[str, model.Driver] = {"nginx-http": "http", "nginx-stream-tcp": "tcp", "nginx-stream-udp": "udp"}
TRANSPORTS: dict[str, model.Transport] = {"http": "http", "https": "http", "tcp": "tcp", "udp": "udp", "rudp": "rudp"}
