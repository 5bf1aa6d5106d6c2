"""Plain nginx, with a static pooled upstream for each route, no access log, and a SIGHUP for each change."""

import os
import signal
from collections.abc import Sequence

from benchmarks import peers
from reconciler.linux import processes
from reconciler.observed import nginx_program

MAIN = """\
{user}daemon off; pid nginx.pid; worker_processes auto; events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000; server_names_hash_max_size 4096;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    proxy_http_version 1.1; proxy_set_header Connection "";
    include watched/*;
}}
"""
SITE = """\
upstream {name} {{ server 127.0.0.1:{backend}; keepalive 32; keepalive_requests 1000000; }}
server {{ listen 127.0.0.1:{port}; server_name {host}; location / {{ proxy_pass http://{name}; }} }}
"""


class Nginx(peers.Router):
    name = "nginx"

    def start(self, names: Sequence[str]) -> None:
        (self.directory / "nginx.conf").write_text(MAIN.format(user="" if os.geteuid() else "user root; "))
        self.populate(names)
        self.spawn(nginx_program.find(None), "-p", f"{self.directory}/", "-e", "stderr", "-c", "nginx.conf")

    def describe(self, name: str, version: int) -> str:
        return SITE.format(name=name, host=self.endpoint(name).host, port=self.port, backend=self.backend(version))

    def announce(self) -> None:
        self.children[-1].send_signal(signal.SIGHUP)

    def own_processes(self) -> list[int]:
        return list(processes.descendants(self.children[-1].pid))
