"""`reconcile doctor`: what about this host would stop a deploy, and the fix for each. It changes nothing."""

import contextlib
import functools
import os
import resource
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reconciler import control
from reconciler.desired import settings as host_settings
from reconciler.desired.settings import Settings
from reconciler.errors import Refusal, describe
from reconciler.linux import access, pidfd, sockets
from reconciler.model import actions
from reconciler.model.record import Record
from reconciler.model.target import Target
from reconciler.observed import nginx_program, preflight
from reconciler.observed.preflight import users
from reconciler.observed.releases import sources
from reconciler.operate.survey import Survey
from reconciler.status import report
from reconciler.store.context import Context

OLDEST_NGINX = (1, 22)
MIN_DESCRIPTORS = 4096
MIN_FREE_BYTES = 256 << 20


class Caution(Exception):
    """Worth knowing, though deploys will work."""


def examine(context: Context) -> dict[str, Any]:
    findings: list[dict[str, str]] = []

    def check(subject: str, look: Callable[[], str]) -> None:
        try:
            level, message = "ok", look()
        except Caution as caution:
            level, message = "warning", str(caution)
        except (Refusal, OSError) as error:
            level, message = "error", describe(error)
        findings.append({"subject": subject, "level": level, "message": message})

    settings = Settings()
    with contextlib.suppress(Refusal):
        settings = host_settings.read(context.home.settings)
    check("settings", lambda: "valid" if host_settings.read(context.home.settings).model_fields_set else "defaults")
    check("kernel", _kernel)
    check("nginx", lambda: _nginx(settings))
    check("nginx modules", lambda: _modules(settings))
    check("users", lambda: _users(context))
    check("home", lambda: _home(context))
    check("private ports", lambda: _ports(settings))
    check("open files", _descriptors)
    check("loop", lambda: _loop(context))
    for subject, look in _bindings(context, settings):
        check(subject, look)
    return {"ok": all(finding["level"] != "error" for finding in findings), "findings": findings}


def _kernel() -> str:
    try:
        os.close(pidfd.open_for(os.getpid()))
        os.stat(f"/proc/self/task/{os.getpid()}/children")
        sockets.listeners("tcp", 1)
    except OSError as error:
        raise Refusal(f"{describe(error)}; use Linux 5.4 or newer, with CONFIG_PROC_CHILDREN and sock_diag") from None
    return f"Linux {os.uname().release}"


def _nginx(settings: Settings) -> str:
    program = nginx_program.find(settings.nginx)
    if nginx_program.version(program) < OLDEST_NGINX:
        raise Refusal(f"{program} is not nginx 1.22 or newer; install one, and set `nginx` in settings.toml")
    return f"{'.'.join(map(str, nginx_program.version(program)))} at {program}"


def _modules(settings: Settings) -> str:
    try:
        program = nginx_program.find(settings.nginx)
    except Refusal:
        raise Caution("not checked without nginx") from None
    nginx_program.require_modules(program)
    try:
        nginx_program.require_tls(program)
        nginx_program.stream_module(program)
    except Refusal as refusal:
        raise Caution(str(refusal)) from None
    return "http, ssl and stream"


def _users(context: Context) -> str:
    named = access.lookup(context.run_as) if context.run_as else None
    if os.geteuid():
        raise Caution("apps run as you, and can read each other's keys and state; run as root to give each a user")
    users.require_setpriv()
    if named:
        raise Caution(f"all apps run as {named.name}, and can read each other's files; drop --run-as to part them")
    return "each app gets a uid of its own"


def _home(context: Context) -> str:
    path = Path(context.home.path)
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not os.access(nearest, os.W_OK):
        raise Refusal(f"you cannot write to {nearest}; run as its owner, or choose another --home")
    if closed := access.barrier(str(nearest), _user(context.run_as)):
        raise Refusal(f"apps cannot pass through {closed}; `chmod o+x` it, or choose another --home")
    if os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        raise Caution(f"{nearest} is mounted noexec, so no program in a release can run; choose another --home")
    free = shutil.disk_usage(nearest).free
    if free < MIN_FREE_BYTES:
        raise Caution(f"only {free >> 20} MiB are free at {nearest}; make room, or lower `retain_releases`")
    return f"{path}, with {free / 2**30:.1f} GiB free"


def _ports(settings: Settings) -> str:
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    span = f"{settings.ports[0]}-{settings.ports[-1]}"
    if settings.ports[0] <= high and low <= settings.ports[-1]:
        raise Caution(f"{span} meets the ephemeral ports, {low}-{high}; move `private_ports` in settings.toml")
    return span


def _descriptors() -> str:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < MIN_DESCRIPTORS:
        raise Caution(f"the limit of {hard} caps nginx's connections; raise it with LimitNOFILE= or `ulimit -n`")
    return f"up to {hard}"


def _loop(context: Context) -> str:
    status = control.status(context.home)
    if status is None:
        raise Caution("none is running, so nothing is restarted or repaired; run `reconcile`, or install its unit")
    if status["warnings"]:
        raise Caution("; ".join(status["warnings"]))
    return "running"


def _bindings(context: Context, settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    try:
        survey = Survey(context)
    except (Refusal, OSError) as error:
        yield "bindings", functools.partial(_refuse, describe(error))
        return
    for problem in survey.resolution.rejected:
        yield "bindings", functools.partial(_refuse, str(problem))
    for name, why in survey.records.damaged.items():
        yield name, functools.partial(_refuse, report.damage(name, why))
    for name, desired in sorted(survey.resolution.desired.items()):
        if desired.target:
            target, record = sources.completed(desired.target, context.home), survey.records.whole.get(name)
            yield name, functools.partial(_target, target, record or Record(name), context, settings)


def _refuse(message: str) -> str:
    raise Refusal(message)


def _target(target: Target, record: Record, context: Context, settings: Settings) -> str:
    preflight.check(actions.Preflight("", target, record.routing.listeners, reason="doctor"), context.home, settings)
    if (
        target.environment
        and os.stat(target.file).st_mode & 0o004
        and not access.barrier(os.path.dirname(target.file), access.STRANGER)
    ):
        raise Caution(f"any user, and so any app, can read its variables in {target.file}; `chmod o-r` it")
    return "nothing stands in its way"


def _user(name: str | None) -> access.User | None:
    return None if os.geteuid() else access.lookup(name) if name else access.STRANGER
