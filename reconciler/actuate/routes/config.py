"""The main configuration of an embedded gateway: all that surrounds the fragment."""

import os
import resource

from reconciler.model.actions import Membership
from reconciler.nginx import fragments
from reconciler.observed import nginx_program

MAX_WORKERS = 4
MAX_CONNECTIONS = 4096
MAX_POOLS = 1024

MAIN = """\
# Written by reconcile. The route itself is in route.conf.
{head}daemon off;
pid run/nginx.pid;
error_log error.log error;
pcre_jit on;
worker_processes {workers};
worker_shutdown_timeout {shutdown}s;
events {{ worker_connections {connections}; }}
{body}
"""
HTTP = """\
http {{
    access_log off;
    server_tokens off;
    client_body_temp_path run;
    proxy_temp_path run;
    fastcgi_temp_path run;
    uwsgi_temp_path run;
    scgi_temp_path run;
    keepalive_requests 1000000;
    large_client_header_buffers 4 16k;
    proxy_headers_hash_bucket_size 128;
    map_hash_max_size 8192;
    map_hash_bucket_size 128;
{tls}
    # A pool has to be declared before it is used, so each port that a launch may get has one.
    # Its connections close before an app's own idle timeout could, and soon enough for a drain.
{pools}
    map $reconcile_backend $reconcile_upstream {{
        default $reconcile_backend;
{names}
    }}
    include route.conf;
}}"""
POOL = "    upstream {} {{ server {} max_fails=0; keepalive 32; keepalive_timeout 500ms; }}"

# A variable in a certificate's path makes nginx read the file at each handshake, so that a renewal needs no reload.
TLS = """\
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;
    ssl_session_cache shared:sessions:1m;
    map "" $reconcile_pem { default .pem; }
    map $ssl_server_name $reconcile_sni { "~^[a-z0-9-]+(\\.[a-z0-9-]+)*$" $ssl_server_name; default -; }"""


def main(wanted: Membership, program: str, pooled: range, *, as_root: bool) -> str:
    listener = wanted.listener
    head = "user root;\n" if as_root else ""
    if listener.driver == "http":
        # nginx compares a request's pool with each name in turn, so the digit that varies most comes first.
        pools = [(f"127.0.0.1:{port}", f"p{port}"[::-1]) for port in pooled[:MAX_POOLS]]
        body = HTTP.format(
            tls=_tls(program) if listener.certificate else "",
            pools="\n".join(POOL.format(name, backend) for backend, name in pools),
            names="\n".join(f"        {backend} {name};" for backend, name in pools),
        )
    else:
        module = nginx_program.stream_module(program)
        head = f"load_module {fragments.quote(module)};\n{head}" if module else head
        body = (
            f"stream {{\n    proxy_timeout {'10m' if listener.driver == 'udp' else '1d'};\n    include route.conf;\n}}"
        )
    return MAIN.format(
        head=head,
        # A UDP flow keeps its source address only while one worker sees all of it.
        workers=1 if listener.driver == "udp" else min(len(os.sched_getaffinity(0)), MAX_WORKERS),
        # Old workers last no longer than the launch that they lead to, so they cannot pile up.
        shutdown=min(int(wanted.drain_seconds), 86400) + 10,
        connections=min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0]),
        body=body,
    )


def _tls(program: str) -> str:
    """Parsing a pair takes longer than the rest of the handshake. Newer nginx can keep it for a while."""
    cache = "\n    ssl_certificate_cache max=1000 valid=2s;"
    return TLS + cache if nginx_program.version(program) >= (1, 27, 4) else TLS
