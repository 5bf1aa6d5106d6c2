"""The rules within a binding's `[route]`."""

from collections.abc import Iterator

from reconciler.desired import values
from reconciler.desired.binding import Member, Route
from reconciler.desired.findings import Finding
from reconciler.model.target import Transport

DRIVERS = {
    "http": ("nginx-http", "nginx-stream-tcp"),
    "https": ("nginx-http",),
    "tcp": ("nginx-stream-tcp",),
    "udp": ("nginx-stream-udp",),
    "rudp": ("nginx-stream-udp",),
}
TRANSPORTS: dict[str, Transport] = {"http": "http", "https": "http", "tcp": "tcp", "udp": "udp", "rudp": "rudp"}


def transport(route: Route) -> Transport:
    return TRANSPORTS[values.split_endpoint(route.stable_endpoint)[0]]


def driver(route: Route) -> str:
    return route.driver or DRIVERS[values.split_endpoint(route.stable_endpoint)[0]][0]


def check(route: Route) -> Iterator[Finding]:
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
    if route.private_host == "::1" and route.driver in ("nginx-stream-tcp", "nginx-stream-udp"):
        yield ("route", "private_host"), "cannot be challenged under Idunn's drivers", "use 127.0.0.1"
    if route.member:
        yield from _member(route, route.member)


def _member(route: Route, member: Member) -> Iterator[Finding]:
    key, start, end = ("route", "member"), route.private_port_start, route.private_port_end
    scheme, address = values.split_endpoint(member.stable_endpoint)
    if driver(route) != "nginx-stream-tcp" or scheme not in ("http", "tcp"):
        yield key, "needs the driver nginx-stream-tcp, and an http or tcp endpoint", "change or remove it"
    if address == values.split_endpoint(route.stable_endpoint)[1]:
        yield (*key, "stable_endpoint"), "is the route's own", "use another port"
    last = member.private_port_start + end - start if start and end else 0
    if last > 65535 or (start and end and member.private_port_start <= end and start <= last):
        yield (*key, "private_port_start"), "gives a range that meets the route's, or passes 65535", "move it"
