"""`reconcile init`: a first binding, and a sample app if there is no command to bind."""

import importlib.resources
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w

import reconciler
from reconciler.desired import to_target
from reconciler.desired.claims import Claims
from reconciler.desired.directory import Directory
from reconciler.desired.document import Document, Rejected
from reconciler.errors import Refusal
from reconciler.linux import access, sockets
from reconciler.model.target import Address, Target

FIRST_PORT = 8080
SIGNING_MARK = "  # signs the reconciler's challenge"


@dataclass(frozen=True)
class InitOptions:
    name: str
    command: Sequence[str] = ()
    directory: str | None = None
    port: int | None = None
    health_path: str | None = None
    signed: bool = False
    worker: bool = False
    stateful: bool = False


def init(bindings: str, wish: InitOptions, run_as: str | None) -> dict[str, Any]:
    """Nothing that exists is overwritten, and nothing is written unless all of it is valid."""
    file, written = f"{bindings}/{wish.name}.toml", {}
    directory = os.path.abspath(wish.directory or ("." if wish.command else f"{os.path.dirname(bindings)}/{wish.name}"))
    command, signed = list(wish.command), wish.signed
    if not command:
        # Under root the app gets a user of its own, who may be unable to read this installation.
        stranger = None if run_as or os.geteuid() else access.STRANGER
        signed = not any(access.barrier(path, stranger) for path in (sys.executable, *reconciler.__path__))
        command, written[f"{directory}/app.py"] = [sys.executable if signed else "python3", "app.py"], _sample(signed)
    run: dict[str, Any] = {"command": command, "directory": os.path.relpath(directory, bindings)}
    if wish.health_path or not (signed or wish.command):
        run["health_path"] = wish.health_path or "/"
    elif not (signed or wish.worker):
        run["health"] = "connect"
    others = _targets(bindings)
    endpoint = None if wish.worker else f"http://127.0.0.1:{wish.port or _free_port(others)}"
    binding = {"run": run | ({"stateful": True} if wish.stateful else {})}
    written[file] = tomli_w.dumps(binding | ({"route": {"stable_endpoint": endpoint}} if endpoint else {}))
    try:
        document = Document(file, tomli_w.dumps({"target": wish.name}) + written[file])
        document.require(Claims(others).conflicts(to_target.load(document)))
    except Rejected as rejection:
        first = rejection.problems[0]
        raise Refusal(
            f"{wish.name} cannot be a target's name; {first.fix}" if first.key == "target" else first.message
        ) from None
    if taken := [path for path in written if os.path.lexists(path)]:
        raise Refusal(f"{taken[0]} already exists; choose another name, as in `reconcile init api`")
    for path, text in written.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # A binding soon holds secrets.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if path == file else 0o644), "w") as out:
            out.write(text)
    return {"target": wish.name, "written": list(written), "binding": written[file], "endpoint": endpoint}


def _sample(signed: bool) -> str:
    lines = importlib.resources.files(__package__).joinpath("sample.txt").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if signed or SIGNING_MARK not in line)


def _targets(bindings: str) -> list[Target]:
    directory = Directory(bindings)
    directory.scan()
    return [target for target in directory.targets().values() if target]


def _free_port(others: list[Target]) -> int:
    bound = {listener.address.port for target in others for listener in target.listeners}
    ports = (port for port in range(FIRST_PORT, 65536) if port not in bound)
    return next(port for port in ports if not sockets.bind_error("tcp", Address("127.0.0.1", port)))
