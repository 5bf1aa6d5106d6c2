"""The command line that runs one build step in docker or podman."""

import csv
import io
import os
import secrets

from reconciler.errors import Refusal
from reconciler.linux import async_commands, disk
from reconciler.linux.access import User
from reconciler.model.build import Container, Runner, Step

SECRETS = "/run/idunn/secrets"


async def engine(setting: str | None) -> str:
    """The first that works. A client with no daemon behind it does not."""
    troubles = []
    for name in (setting,) if setting else ("docker", "podman"):
        try:
            await async_commands.run(name, "info")
        except Refusal as refusal:
            troubles.append(str(refusal))
        else:
            return async_commands.find(name)
    raise Refusal(f"the binding asks for a container, and none can run here ({'; '.join(troubles)})")


def user_of(container: Container, default: User | None) -> User:
    uid, gid = map(int, container.user.split(":")) if container.user else (os.geteuid(), os.getegid())
    return default if default and not container.user else User("builder", uid, gid)


def command(
    program: str, name: str, runner: Runner, container: Container, step: Step, user: User, workspace: str
) -> list[str]:
    """To be run in the workspace's parent. Variables go through a file, as anybody can read a command line."""
    # The image has no passwd entry for this uid. It may well set its own LANG.
    variables = {"USER": user.name, **step.environment}
    variables |= {variable: f"{SECRETS}/{variable}" for variable in step.secrets}
    disk.write(f"{workspace}.env", "".join(f"{key}={value}\n" for key, value in variables.items()).encode(), 0o600)
    if not os.path.exists(f"{workspace}.machine-id"):
        disk.write(f"{workspace}.machine-id", f"{secrets.token_hex(16)}\n".encode(), 0o444)
    mounts = [
        _mount(workspace, "/workspace"),
        _mount(f"{workspace}.machine-id", "/etc/machine-id", "readonly"),
        *([_mount(runner.cache, "/cache")] if runner.cache else []),
        *(_mount(path, f"{SECRETS}/{variable}", "readonly") for variable, path in step.secrets.items()),
    ]
    podman, own = "podman" in os.path.basename(program), []
    if podman:
        # podman would otherwise pass the host's proxy variables, and mount more writable places.
        own = ["--http-proxy=false", "--read-only-tmpfs=false"]
        own += [f"--userns=keep-id:uid={user.uid},gid={user.gid}"] if os.geteuid() else []
    elif os.geteuid() not in (0, user.uid):
        raise Refusal(f"only root can give a workspace to uid {user.uid}; remove the runner's `user`, or use podman")
    return [
        program,
        "run",
        "--rm",
        f"--name={name}",
        f"--user={user.uid}:{user.gid}",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        "--read-only",
        f"--memory={container.memory_mebibytes}m",
        f"--cpus={container.cpu_quota_percent / 100:.2f}",
        f"--pids-limit={container.pids_limit}",
        f"--network={container.network}",
        f"--tmpfs=/tmp:rw,nosuid,nodev,noexec,mode=1777,size={container.tmpfs_mebibytes}m",
        f"--env-file={os.path.basename(workspace)}.env",  # podman would split a path at its commas.
        f"--workdir={os.path.normpath(f'/workspace/{step.directory}')}",
        *mounts,
        *own,
        container.image,
        *step.argv,
    ]


def _mount(source: str, destination: str, *options: str) -> str:
    """Both engines read this as one line of CSV, so a comma in a path adds no option."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={source}", f"target={destination}", *options])
    return f"--mount={line.getvalue()}"
