"""The rules that span several keys of one binding."""

from collections.abc import Iterator

from reconciler.desired import values
from reconciler.desired.binding import Binding, Route
from reconciler.desired.document import Finding
from reconciler.wire import contract

RESERVED = {
    contract.BUNDLE,
    contract.CANDIDATE_BIND,
    contract.WRITE_LEASE,
    contract.ACTIVATION_KEY_FILE,
    contract.PRESENCE_IDENTITY_FILE,
    "GAMECULT_IDUNN_MEMBER_BIND",
    "GAMECULT_IDUNN_ACTIVATION_CREDENTIAL",
    "CREDENTIALS_DIRECTORY",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "LISTEN_PID",
    "RECONCILE_LAUNCH",
}
DRIVERS = {
    "http": ("nginx-http", "nginx-stream-tcp"),
    "https": ("nginx-http",),
    "tcp": ("nginx-stream-tcp",),
    "udp": ("nginx-stream-udp",),
    "rudp": ("nginx-stream-udp",),
}


def check(binding: Binding) -> Iterator[Finding]:
    if binding.route:
        yield from _route(binding.route)
    yield from _health(binding)
    yield from _environment(binding)


def driver(route: Route) -> str:
    return route.driver or DRIVERS[values.split_endpoint(route.stable_endpoint)[0]][0]


def _route(route: Route) -> Iterator[Finding]:
    scheme, address = values.split_endpoint(route.stable_endpoint)
    if driver(route) not in DRIVERS[scheme]:
        yield ("route", "driver"), f"cannot carry {scheme}", f"use {DRIVERS[scheme][0]}, or leave it out"
    if route.hosts and driver(route) != "nginx-http":
        yield ("route", "hosts"), "only an HTTP route can tell host names apart", "remove it"
    for key in ("certificate", "certificate_key"):
        if scheme == "https" and not getattr(route, key):
            yield ("route", key), "is missing, and https needs it", "name a PEM file"
        elif scheme != "https" and getattr(route, key):
            yield ("route", key), "has no use without https", "make the endpoint https://, or remove it"
        elif route.config_path and "$" in (getattr(route, key) or ""):
            yield ("route", key), "holds a $, which nginx reads as a variable", "rename the file"
    if route.redirect_from:
        origin, from_address = values.split_endpoint(route.redirect_from)
        if (origin, scheme) != ("http", "https") or from_address.port == address.port:
            yield ("route", "redirect_from"), "must lead from an http port to an https one", "change or remove it"
        if route.config_path:
            yield ("route", "redirect_from"), "is not built for the host's nginx", "write the redirect there"
    for pair in (("private_port_start", "private_port_end"), ("config_path", "reload_unit")):
        for key, other in (pair, pair[::-1]):
            if getattr(route, key) and not getattr(route, other):
                yield ("route", key), f"needs `{other}` beside it", "add that, or remove this"
    start, end = route.private_port_start, route.private_port_end
    if start and end and start >= end:
        yield ("route", "private_port_end"), "must be above the start", "a deploy needs two ports"
    elif start and end and start <= address.port <= end and address.host in (route.private_host, "0.0.0.0"):
        yield ("route", "stable_endpoint"), "lies inside the private range", "move one of them"
    if ":" in (route.route_id or ""):
        yield ("route", "route_id"), "holds a `:`, which nginx refuses in a name", "use `-`"


def _health(binding: Binding) -> Iterator[Finding]:
    run = binding.run
    scheme = binding.route.stable_endpoint.partition(":")[0] if binding.route else None
    if run.health and run.health_path:
        yield ("run", "health"), "cannot be combined with `health_path`", "keep one"
    elif (run.health or run.health_path) and scheme is None:
        key = "health" if run.health else "health_path"
        yield ("run", key), "needs a route, as a worker has no port", "add [route], or remove it"
    elif run.health_path and scheme in ("udp", "rudp"):
        yield ("run", "health_path"), "cannot be asked over UDP", 'use health = "connect"'
    elif scheme == "udp" and not run.health:
        yield ("route", "stable_endpoint"), "plain UDP cannot carry a challenge", 'set health = "connect"'


def _environment(binding: Binding) -> Iterator[Finding]:
    run = binding.run
    taken = RESERVED | ({"HOST", "PORT"} if binding.route else set())
    taken |= {contract.STATE_DIRECTORY} if run.stateful else set()
    for name in sorted(run.environment.keys() & taken):
        yield ("run", "environment", name), "is set by the reconciler", "remove it, and have the app read it"
    if not binding.route and any("{port}" in word or "{host}" in word for word in run.command):
        yield ("run", "command"), "uses {host} or {port}, but a worker has no port", "add [route]"
