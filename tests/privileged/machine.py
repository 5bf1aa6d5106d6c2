"""What the tests use of the booted machine: its units, an nginx that is not ours, and a look from inside an app."""

import json
import shutil
import subprocess
import uuid
from pathlib import Path

from reconciler.observed import nginx_program
from tests.support.host import Host, eventually, fetch

UNIT = {"driver": "systemd-transient"}
UNITS = Path("/run/systemd/system")


def sh(*argv, check=True):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=60)
    assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}"
    return done.stdout


def show(unit, name):
    return sh("systemctl", "show", f"--property={name}", "--value", "--", unit).strip()


def unit_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().strip().rpartition("/")[2].removeprefix("_")  # a cgroup's escape


class Machine(Host):
    def __init__(self, directory):
        super().__init__(directory)
        shutil.copy(Path(__file__).with_name("probe.py"), self.source)

    def probe(self, name="web", version=1, *, arguments=(), run=(), **keys):
        """Deploy the app that answers `inside`."""
        run = {"command": ["python", "probe.py", *arguments]} | dict(run)
        return self.deploy(name, version, run=run, **keys)

    def inside(self, expression, name="web"):
        """Its value in the app, or the name of the error that it meets."""
        status, body = self.get(name, "/evaluate", body=expression.encode())
        assert status == 200, body
        return json.loads(body)


class Nginx:
    """Laid out and started as Debian's is. `reloads` counts what systemd was asked for."""

    def __init__(self, directory):
        self.directory, self.unit = directory, f"nginx-{uuid.uuid4().hex}.service"
        for context in ("http", "stream"):
            (directory / context).mkdir(parents=True)
        (directory / "reloads").touch()
        (directory / "nginx.conf").write_text(f"""
            load_module {nginx_program.Build.of("/usr/sbin/nginx").stream_module()};
            user www-data; pid {directory}/pid; error_log {directory}/error.log; events {{}}
            http {{ access_log off; include {directory}/http/*.conf; }}
            stream {{ include {directory}/stream/*.conf; }}""")
        command = f"/usr/sbin/nginx -c {directory}/nginx.conf -g 'daemon on; master_process on;'"
        (UNITS / self.unit).write_text(f"""
            [Service]
            Type=forking
            PIDFile={directory}/pid
            ExecStart={command}
            ExecReload=/bin/sh -c 'echo >>{directory}/reloads; ! test -e {directory}/refuse'
            ExecReload={command} -s reload""")
        self.control("start")

    def control(self, verb):
        sh("systemctl", verb, self.unit)
        if verb != "stop":
            eventually(self.workers)

    def path(self, name="web", context="stream"):
        return self.directory / context / f"{name}.conf"

    def route(self, name="web", context="stream", **keys):
        driver = {"driver": "nginx-stream-tcp"} if context == "stream" else {}
        place = {"config_path": str(self.path(name, context)), "reload_unit": self.unit, "firewall": "none"}
        return place | driver | keys

    def site(self, port):
        """A route of the operator's own."""
        self.path("theirs", "http").write_text(f"server {{ listen 127.0.0.1:{port}; return 200 theirs; }}")
        self.control("restart")
        assert fetch(port) == (200, "theirs")

    def fragments(self):
        return sorted(path.name for path in self.directory.glob("*/*"))

    def reloads(self):
        return len((self.directory / "reloads").read_text())

    def workers(self):
        return nginx_program.accepting(int(show(self.unit, "MainPID")))

    def close(self):
        self.control("stop")
        (UNITS / self.unit).unlink()
