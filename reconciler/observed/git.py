"""Runs git with nothing of the host's: no configuration, no prompt, no variables but the network's."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from reconciler.desired import document
from reconciler.errors import Abandoned, Refusal
from reconciler.observed import output
from reconciler.observed.access import User

NETWORK = ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "SSL_CERT_FILE", "GIT_SSL_CAINFO")
SETTINGS = (
    "fetch.fsckObjects=true",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.autoDetach=false",
    "safe.directory=*",
)


@dataclass(frozen=True)
class Git:
    directory: str
    user: User | None = None
    config: str = os.devnull
    stop: threading.Event = field(default_factory=threading.Event)
    secret_setting: tuple[str, str] | None = None
    """Passed in the environment, as anybody can read a command line."""

    def run(self, *arguments: str) -> bytes:
        with self.start(*arguments) as process:
            while True:
                try:
                    printed, said = process.communicate(timeout=0.1)
                    break
                except subprocess.TimeoutExpired:
                    if self.stop.is_set():
                        raise Abandoned from None
        if process.returncode:
            lines = output.clean(said.decode(errors="replace"), ()).strip().splitlines()
            causes = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines
            raise Refusal(f"git {arguments[0]} failed: {' '.join(causes[:2])[:500]}")
        return printed

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.run(*arguments)
        except Refusal:
            return False
        return True

    def document(self, revision: str, path: str, name: str) -> document.Document:
        """A TOML file as it is in a commit. `name` is what problems in it are placed at."""
        listed = self.run("ls-tree", "--long", revision, "--", f":(literal){path}").split()
        if len(listed) < 4 or not listed[0].startswith(b"100"):
            raise Refusal(f"{revision[:12]} has no regular file {path}; correct `recipe_path`")
        oversized = int(listed[3]) > document.MOST_BYTES
        data = bytes(document.MOST_BYTES + 1) if oversized else self.run("cat-file", "blob", listed[2].decode())
        return document.Document.decode(name, data)

    @contextlib.contextmanager
    def start(self, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
        environment = {name: os.environ[name] for name in ("PATH", *NETWORK) if name in os.environ}
        environment |= {
            "LC_ALL": "C",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": self.config,
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "https:file",
            "GIT_NO_REPLACE_OBJECTS": "1",
        }
        if self.secret_setting:
            key, value = self.secret_setting
            environment |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": key, "GIT_CONFIG_VALUE_0": value}
        try:
            process = subprocess.Popen(
                ["git", *(word for setting in SETTINGS for word in ("-c", setting)), "-C", self.directory, *arguments],
                env=environment,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                user=self.user.uid if self.user else None,
                group=self.user.gid if self.user else None,
                extra_groups=() if self.user else None,
            )
        except FileNotFoundError:
            raise Refusal("git is not installed; install it") from None
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
