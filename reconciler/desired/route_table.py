"""A binding's `[route]`: its keys, the rules between them, and the `Route` that they come to.

They are together so that a new key touches only this file of `desired`: a field of `RouteTable`, its place in
`to_route`, and a rule in `check` if it can contradict another key. Then run `python -m scripts.generate` for the docs.
"""

import os
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from reconciler.desired import values as v
from reconciler.desired.problems import Finding
from reconciler.desired.table import Table
from reconciler.model import target as model

ServiceUnit = Annotated[v.Text, v.matching(r"[^/\\]*\.service", "is not a service unit", 'write "nginx.service"')]

DEFAULT_DRIVERS = {
    "http": "nginx-http",
    "https": "nginx-http",
    "tcp": "nginx-stream-tcp",
    "udp": "nginx-stream-udp",
    "rudp": "nginx-stream-udp",
}
"""By the endpoint's scheme. The one other choice is to carry `http` as a TCP stream."""
TRANSPORTS: dict[str, model.Transport] = {"http": "http", "https": "http", "tcp": "tcp", "udp": "udp", "rudp": "rudp"}
LISTENER_DRIVERS: dict[str, model.Driver] = {"nginx-http": "http", "nginx-stream-tcp": "tcp", "nginx-stream-udp": "udp"}


class MemberTable(Table):
    """`[route.member]`: Idunn's second listener."""

    stable_endpoint: v.Endpoint = Field(description="A second listener. Not built: refused at deploy.")
    private_port_start: v.Port = Field(description="The start of its private range.")
    max_connections: v.Port = Field(128, description="For all its connections together.")


class RouteTable(Table):
    """`[route]`: where clients reach the target."""

    stable_endpoint: v.Endpoint = Field(description="Where clients connect: `http`, `https`, `tcp`, `udp` or `rudp`.")
    hosts: v.Set[v.HostName] = Field([], description="Host names. Several targets may then share a listener.")
    certificate: v.LocalPath | None = Field(None, description="PEM chain, for `https`.")
    certificate_key: v.LocalPath | None = Field(None, description="PEM key, for `https`.")
    redirect_from: v.Endpoint | None = Field(None, description="An `http` endpoint that redirects here.")
    driver: Literal["nginx-http", "nginx-stream-tcp", "nginx-stream-udp"] | None = Field(
        None, description="By default it follows from the endpoint."
    )
    route_id: v.Id | None = Field(None, description="Names the upstream and the firewall rule. By default the target.")
    private_host: v.Loopback = Field("127.0.0.1", description="Where launches listen.")
    private_port_start: v.Port | None = Field(None, description="First private port. By default the home's range.")
    private_port_end: v.Port | None = Field(None, description="Last private port.")
    config_path: v.AbsolutePath | None = Field(None, description="The fragment to write for the host's nginx.")
    reload_unit: ServiceUnit | None = Field(None, description="The unit of the host's nginx.")
    firewall: Literal["ufw", "none"] | None = Field(None, description="By default `ufw` only with `config_path`.")
    member: MemberTable | None = None

    @property
    def scheme(self) -> str:
        return v.parse_endpoint(self.stable_endpoint).scheme

    @property
    def address(self) -> model.Address:
        return v.parse_endpoint(self.stable_endpoint).address

    @property
    def transport(self) -> model.Transport:
        return TRANSPORTS[self.scheme]

    @property
    def effective_driver(self) -> str:
        return self.driver or DEFAULT_DRIVERS[self.scheme]

    @property
    def private_ports(self) -> tuple[int, int] | None:
        """The first and the last, if both are written."""
        if self.private_port_start and self.private_port_end:
            return self.private_port_start, self.private_port_end
        return None


def to_route(route: RouteTable, target_name: str) -> model.Route:
    """Fill in the defaults of a table that has passed `check`."""
    listener = _listener(route, target_name)
    return model.Route(
        endpoint=route.stable_endpoint,
        transport=route.transport,
        listener=listener,
        redirect=_redirect(route.redirect_from, listener) if route.redirect_from else None,
        private_host=route.private_host,
        private_ports=route.private_ports,
    )


def _listener(route: RouteTable, target_name: str) -> model.Listener:
    host_nginx = None
    if route.config_path and route.reload_unit:
        host_nginx = model.HostNginx(os.path.normpath(route.config_path), route.reload_unit)
    certificate = None
    if route.certificate and route.certificate_key:
        certificate = model.Certificate(route.certificate, route.certificate_key)
    return model.Listener(
        driver=LISTENER_DRIVERS[route.effective_driver],
        address=route.address,
        route_id=route.route_id or target_name.replace(":", "-"),
        names=tuple(route.hosts) or (model.ANY_HOST,),
        certificate=certificate,
        host_nginx=host_nginx,
        firewall=route.firewall == "ufw" if route.firewall else host_nginx is not None,
    )


def _redirect(endpoint: str, destination: model.Listener) -> model.Listener:
    return model.Listener(
        driver="http",
        address=v.parse_endpoint(endpoint).address,
        route_id=destination.route_id,
        names=destination.names,
        redirect_port=destination.address.port,
        firewall=destination.firewall,
    )


def check(route: RouteTable) -> Iterator[Finding]:
    """Yield every way in which the table's keys contradict each other."""
    yield from _check_driver(route)
    yield from _check_certificate(route)
    yield from _check_redirect(route)
    yield from _check_pair(route, "private_port_start", "private_port_end")
    yield from _check_pair(route, "config_path", "reload_unit")
    yield from _check_private_ports(route)
    if route.route_id and ":" in route.route_id:
        yield Finding(("route", "route_id"), "holds a `:`, which nginx refuses in a name", "use `-`")
    if route.private_host == "::1" and route.driver in ("nginx-stream-tcp", "nginx-stream-udp"):
        yield Finding(("route", "private_host"), "cannot be challenged under Idunn's drivers", "use 127.0.0.1")
    if route.member:
        yield from _check_member(route, route.member)


def _check_driver(route: RouteTable) -> Iterator[Finding]:
    scheme, driver = route.scheme, route.effective_driver
    is_http_as_stream = scheme == "http" and driver == "nginx-stream-tcp"
    if driver != DEFAULT_DRIVERS[scheme] and not is_http_as_stream:
        yield Finding(("route", "driver"), f"cannot carry {scheme}", f"use {DEFAULT_DRIVERS[scheme]}, or leave it out")
    if route.hosts and driver != "nginx-http":
        yield Finding(("route", "hosts"), "only an HTTP route can tell host names apart", "remove it")


def _check_certificate(route: RouteTable) -> Iterator[Finding]:
    is_https = route.scheme == "https"
    for key, path in (("certificate", route.certificate), ("certificate_key", route.certificate_key)):
        if not path:
            if is_https:
                yield Finding(("route", key), "is missing, and https needs it", "name a PEM file")
        elif not is_https:
            yield Finding(("route", key), "has no use without https", "make the endpoint https://, or remove it")
        elif route.config_path and "$" in path:
            yield Finding(("route", key), "holds a $, which nginx reads as a variable", "rename the file")


def _check_redirect(route: RouteTable) -> Iterator[Finding]:
    if not route.redirect_from:
        return
    key, origin = ("route", "redirect_from"), v.parse_endpoint(route.redirect_from)
    if origin.scheme != "http" or route.scheme != "https" or origin.address.port == route.address.port:
        yield Finding(key, "must lead from an http port to an https one", "change or remove it")
    if route.config_path:
        yield Finding(key, "is not built for the host's nginx", "write the redirect there")


def _check_pair(route: RouteTable, first: str, second: str) -> Iterator[Finding]:
    """Require both keys, or neither."""
    for key, other in ((first, second), (second, first)):
        if getattr(route, key) and not getattr(route, other):
            yield Finding(("route", key), f"needs `{other}` beside it", "add that, or remove this")


def _check_private_ports(route: RouteTable) -> Iterator[Finding]:
    if not route.private_ports:
        return
    start, end = route.private_ports
    if start >= end:
        yield Finding(("route", "private_port_end"), "must be above the start", "a deploy needs two ports")
    elif start <= route.address.port <= end and route.address.host in (route.private_host, "0.0.0.0"):
        yield Finding(("route", "stable_endpoint"), "lies inside the private range", "move one of them")


def _check_member(route: RouteTable, member: MemberTable) -> Iterator[Finding]:
    key, endpoint = ("route", "member"), v.parse_endpoint(member.stable_endpoint)
    if route.effective_driver != "nginx-stream-tcp" or endpoint.scheme not in ("http", "tcp"):
        yield Finding(key, "needs the driver nginx-stream-tcp, and an http or tcp endpoint", "change or remove it")
    if endpoint.address == route.address:
        yield Finding((*key, "stable_endpoint"), "is the route's own", "use another port")
    if route.private_ports:
        start, end = route.private_ports
        member_end = member.private_port_start + end - start  # Its range is as long as the route's.
        if member_end > v.MAX_PORT or (member.private_port_start <= end and start <= member_end):
            cause = f"gives a range that meets the route's, or passes {v.MAX_PORT}"
            yield Finding((*key, "private_port_start"), cause, "move it")
