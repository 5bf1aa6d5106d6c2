"""The fragment of a listener: its `server` block, for an embedded gateway or for the host's nginx.

An HTTP fragment names no backend. The *selector* does: a symlink `@NAME` to a directory `IP:PORT`,
which nginx resolves for every request. So a deploy is one rename. Each step of a path costs that
request a system call, so both lie in the gateway's working directory.
"""

import re

from reconciler.home import Home
from reconciler.model.routes import Destination, GatewaySpec, Redirect, Upstream
from reconciler.model.target import ANY_HOST, Disguise, Listener
from reconciler.nginx.guard import CHALLENGE_HEADER

IDUNNS_HEADING = "# Idunn Expected "
REDIRECT = "https"
SELECTOR = "@"
"""Keeps a client's Host header from naming anything else in that directory."""
NO_BACKEND = "unix:/nonexistent:"

# Maps are evaluated only when they are needed, which is just before the connection is made.
RESOLVE = f"""\
map $realpath_root $reconcile_backend {{ "~/([0-9[][^/]*)$" $1; default {NO_BACKEND}; }}
map $realpath_root $reconcile_port {{ "~/{REDIRECT}(:[0-9]+)$" $1; default ""; }}"""

# A buffered response would hold back server-sent events.
PROXY = f"""\
    client_max_body_size 0;
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_buffer_size 16k;
    proxy_buffers 4 16k;
    proxy_read_timeout 1h;
    proxy_redirect off;
    proxy_set_header Host $http_host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $reconcile_connection;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Forwarded-Port $server_port;
    proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Forwarded-Ssl "";
    proxy_set_header X-Forwarded-Protocol "";
    proxy_set_header X-Forwarded-Prefix "";
    proxy_set_header Forwarded "";
    proxy_set_header Proxy "";
    proxy_set_header {CHALLENGE_HEADER} "";
    set $reconcile_connection "";
    if ($http_upgrade) {{ set $reconcile_connection upgrade; }}"""

# `names/NAME` exists while a target owns the name. Its selector leads to a directory while it has a proven
# backend, and to a file if it redirects. It is tested first: nginx logs a failure to resolve, and does not try again.
TRY_NAME = """\
    set $reconcile_name {};
    if (-d $document_root) {{ break; }}"""
REDIRECTS = """\
    if (-f $document_root) { return 308 https://$host$reconcile_port$request_uri; }"""
FIND_SELECTOR = f"""\
    server_name unnamed.invalid;
    root {SELECTOR}$reconcile_name;
{TRY_NAME.format("$host")}
{TRY_NAME.format(ANY_HOST)}
{REDIRECTS}
    if (-f names/{ANY_HOST}) {{ return 503; }}
    set $reconcile_name $host;
{REDIRECTS}
    if (-f names/$host) {{ return 503; }}
    return 404;"""

# A large body is streamed, so that it holds a connection that a drain waits for. A small one is read
# first, or an app that answers without it would cost the client its connection. `mirror` does that
# reading before the backend is chosen; nginx's own buffering would choose first, and might find it gone.
LOCATIONS = """\
    location / {{{logs}
        error_page 418 = @small_body;
        if ($content_length ~ "^[1-9][0-9]{{0,5}}$") {{ return 418; }}
        proxy_pass http://{upstream};
    }}
    location @small_body {{{logs}
        client_body_buffer_size 128k;
        mirror /.reconcile-body-read;
        proxy_request_buffering on;
        proxy_pass http://{upstream};
    }}
    location = /.reconcile-body-read {{ internal; return 204; }}
    location ~* "^/cultnet/snapshot(/|;|$)" {{
        include {guard};
        proxy_pass http://{upstream};
    }}"""
# nginx's `combined`, and then the name that the request matched, which tells the targets of a listener apart.
LOG_FORMAT = """\
log_format reconcile '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent" $reconcile_name';"""
# Only requests for a known name are logged, and challenges never are.
LOGS = """
        error_log error.log error;
        access_log access.log reconcile buffer=64k flush=2s;"""


def render(spec: GatewaySpec, home: str) -> str:
    """Return the text of the fragment."""
    listener = spec.listener
    if spec.upstream:
        return _stream(listener, spec.upstream)
    return _host_http(listener, home) if listener.host_nginx else _embedded_http(listener)


def selector(destination: Destination) -> str | None:
    """Return the name of the file or directory that a selector links to, in order to lead there."""
    if isinstance(destination, Redirect):
        return REDIRECT if destination.port == 443 else f"{REDIRECT}:{destination.port}"
    return str(destination) if destination else None


def speaks_tls(fragment: str) -> bool | None:
    """Whether the fragment of an embedded HTTP gateway speaks TLS. None if the text is no such fragment."""
    listen = re.search(r"^    listen \S+( ssl)? backlog=", fragment, re.MULTILINE)
    return listen[1] is not None if listen else None


def upstream_name(route_id: str) -> str:
    """Return the name that Idunn gives to a route's `upstream` block."""
    return "idunn_" + route_id.replace("-", "_").replace(".", "_")


def quote(path: str) -> str:
    """Return a path as one word of nginx's configuration."""
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _stream(listener: Listener, upstream: Upstream) -> str:
    """Return the fragment of a TCP or UDP listener, byte for byte as Idunn writes it."""
    name = upstream_name(listener.route_id)
    return (
        f"{IDUNNS_HEADING}{upstream.expected_digest}\n"
        f"upstream {name} {{\n    server {upstream.backend};\n}}\n"
        f"server {{\n    listen {listener.address}{' udp reuseport' if listener.driver == 'udp' else ''};\n"
        f"    proxy_pass {name};\n}}\n"
    )


def _embedded_http(listener: Listener) -> str:
    """Return the fragment that all targets on an embedded HTTP gateway share. Paths are within its directory."""
    head = [f"    listen {listener.address}{' ssl' if listener.certificate else ''} backlog=4096;"]
    if listener.certificate:
        name = ANY_HOST if listener.names == (ANY_HOST,) else "$reconcile_sni"
        head += [
            f"    ssl_certificate certificates/{name}$reconcile_pem;",
            f"    ssl_certificate_key certificates/{name}$reconcile_pem;",
            "    error_log error.log alert;  # or every handshake for an unknown name is logged",
        ]
    locations = LOCATIONS.format(upstream="$reconcile_upstream", guard="challenge.conf", logs=LOGS)
    proxy = _disguised(listener.poses_as) if listener.poses_as else PROXY
    return f"{LOG_FORMAT}\n{_server(*head, proxy, FIND_SELECTOR, locations)}"


def _disguised(disguise: Disguise) -> str:
    """Return the proxy's directives, with the name and scheme that the app expects in place of the request's."""
    proxy = PROXY.replace("$http_host", disguise.host) if disguise.host else PROXY
    return proxy.replace("$scheme", "https").replace("$server_port", "443") if disguise.secure else proxy


def _host_http(listener: Listener, home: str) -> str:
    """Return one target's fragment for the host's nginx. Its one selector lies in the home."""
    head = [f"    listen {listener.address}{' ssl' if listener.certificate else ''};"]
    if listener.names != (ANY_HOST,):
        head.append(f"    server_name {' '.join(listener.names)};")
    if listener.certificate:
        head.append(f"    ssl_certificate {quote(listener.certificate.chain)};")
        head.append(f"    ssl_certificate_key {quote(listener.certificate.key)};")
    find = [
        f"    root {quote(f'{Home(home).gateway(listener)}/{SELECTOR}{ANY_HOST}')};",
        "    open_file_cache off;",
        "    if (!-d $document_root) { return 503; }",
    ]
    guard = quote(Home(home).challenge_guard)
    locations = LOCATIONS.format(upstream="$reconcile_backend", guard=guard, logs="")
    return _server(*head, PROXY, *find, locations)


def _server(*parts: str) -> str:
    return "\n".join([RESOLVE, "server {", *parts, "}\n"])
