"""Finds nginx, tells what it can do, and reads from its processes whether a reload took."""

import functools
import os
import re
import shutil

from reconciler.errors import Refusal
from reconciler.linux import commands, processes

PLACES = ("/usr/sbin", "/usr/local/sbin", "/usr/local/nginx/sbin")
NEEDED_MODULES = ("rewrite", "map", "proxy", "mirror", "upstream_keepalive")


def find(setting: str | None) -> str:
    """Return the path of nginx: the one in the settings, or else one on the PATH or in a usual place."""
    if setting and not shutil.which(setting):
        raise Refusal(f"nginx is not at {setting}; correct `nginx` in the home's settings.toml")
    program = setting or shutil.which("nginx", path=os.pathsep.join((*os.get_exec_path(), *PLACES)))
    if program is None:
        raise Refusal(
            "nginx was not found; install it (`apt install nginx`, `dnf install nginx`), "
            "or set `nginx` to its path in the home's settings.toml"
        )
    return os.path.abspath(program)


@functools.cache
def build(program: str) -> str:
    """Return what it says of its version and of how it was configured."""
    return commands.capture(program, "-V", seconds=10).stderr.decode(errors="replace")


def version(program: str) -> tuple[int, ...]:
    numbers = re.search(r"/(\d+)\.(\d+)\.(\d+)", build(program))
    return tuple(map(int, numbers.groups())) if numbers else ()


def require_modules(program: str) -> None:
    if lacking := [name for name in NEEDED_MODULES if f"--without-http_{name}_module" in build(program)]:
        raise Refusal(f"{program} was built without {', '.join(lacking)}; install the distribution's nginx")


def require_tls(program: str) -> None:
    if "--with-http_ssl_module" not in build(program):
        raise Refusal(f"{program} has no ssl module, which https routes need; install the distribution's nginx")


def stream_module(program: str) -> str | None:
    """Return the file to load for TCP and UDP routes, or None if the module is built in."""
    if re.search(r"--with-stream(\s|$)", build(program)):
        return None
    beside = os.path.dirname(os.path.dirname(os.path.realpath(program)))
    for directory in (
        f"{beside}/lib/nginx/modules",
        f"{beside}/modules",
        *re.findall(r"--modules-path=(\S+)", build(program)),
    ):
        if os.path.exists(module := f"{directory}/ngx_stream_module.so"):
            return module
    raise Refusal("TCP and UDP routes need nginx's stream module; install libnginx-mod-stream or nginx-mod-stream")


def accepting(master: int) -> set[int]:
    """Return the workers that take new connections. A reload has taken once none of the earlier ones does."""
    titles = {pid: processes.proc(pid, "cmdline") for pid in processes.children(master)}
    return {pid for pid, title in titles.items() if b"worker process" in title and b"shutting down" not in title}
