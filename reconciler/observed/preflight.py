"""Finds what would stop a deploy later, while the incumbent is still untouched."""

import os
import re

from reconciler.desired.settings import Settings
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model.actions import Preflight
from reconciler.model.target import Front
from reconciler.observed import access, certificates, gateways, nginx, processes, sockets, systemd
from reconciler.observed.gateways import Gateway


def check(asked: Preflight, home: Home, settings: Settings) -> None:
    target = asked.target
    if target.unbuilt:
        raise Refusal(f"it needs {target.unbuilt}, which is not built")
    if target.directory and not os.path.isdir(target.directory):
        raise Refusal(
            f"there is no directory {target.directory}; correct `run.directory`, which is relative to the binding"
        )
    if target.workload.user:
        access.lookup(target.workload.user)
    if target.readiness == "odin" and not all(settings.odin.model_dump().values()):
        raise Refusal(
            f"Odin vouches for it, so {home.settings} needs [odin] with `topology`, `anchor` and `projection`"
        )
    if target.workload.driver == "systemd-transient":
        systemd.require_able(target, home.path)
    for variable, path in target.secret_files.items():
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise Refusal(f"the secret {variable} has no readable file at {path}; create it, or correct `secret_files`")
    if target.fronts and (odd := re.search(r"[*?[]", home.path)):
        raise Refusal(f"the home's path holds a {odd[0]}, which nginx reads as a pattern; choose another --home")
    for front in target.fronts:
        if front.certificate:
            certificates.load(front.certificate)
        if front.host_nginx:
            _check_fragment_path(front, asked.held, home)
        else:
            _check_program(front, settings)
        taken = sockets.bind_error(front.protocol, front.address) and not _ours(front, asked.held, home)
        if taken and (obstacle := sockets.obstacle(front.protocol, front.address)):
            raise Refusal(obstacle)


def _check_program(front: Front, settings: Settings) -> None:
    program = nginx.find(settings.nginx)
    if front.driver != "http":
        nginx.stream_module(program)


def _ours(front: Front, held: tuple[Front, ...], home: Home) -> bool:
    """Whether whatever holds the socket is an nginx that will share it or make way."""
    if any(front.collides(other) and front.key != other.key for other in held):
        return True
    if front.host_nginx:
        holder = sockets.holder(front.protocol, front.address)
        return holder is None or processes.proc(holder, "cmdline").startswith(b"nginx: ")
    gateway = Gateway.of(home, front)
    return bool(gateway.live_master() or gateway.processes())


def _check_fragment_path(front: Front, held: tuple[Front, ...], home: Home) -> None:
    path = home.fragment(front)
    if "$" in home.path:
        raise Refusal("the home's path holds a $, which nginx reads as a variable; choose another --home")
    if not os.path.isdir(os.path.dirname(path)):
        raise Refusal(f"there is no directory for {path}; create it, or correct `config_path`")
    known = any(home.fragment(other) == path for other in held)
    if not known:
        gateways.require_replaceable(path)
