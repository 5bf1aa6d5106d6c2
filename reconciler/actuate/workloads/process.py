"""The default driver: a process in a session of its own. It needs neither root nor systemd."""

import os
from collections.abc import Callable

from reconciler.actuate.workloads.driver import Job
from reconciler.actuate.workloads.stopping import Stopper
from reconciler.home import Home
from reconciler.linux import access, disk, files, spawn
from reconciler.linux.processes import ProcessId
from reconciler.model.record import Launch
from reconciler.wire import contract


class ProcessDriver:
    def __init__(self, home: Home) -> None:
        self._home = home

    def prepare(self, job: Job) -> None:
        if job.target.state:
            disk.owned_directory(self._home.state(job.target), job.user)
        for path in self._home.needed_by(job.target, job.launch):
            access.require_reach(path, job.user)

    async def start(self, job: Job, record: Callable[[ProcessId], None]) -> ProcessId:
        user = job.user
        environment = self._who(job) | job.environment
        for variable, path in job.private.items():
            environment[variable] = f"{path}.app" if user else path
            if user:
                disk.create(environment[variable], files.read(path), 0o400, uid=user.uid)
        if job.descriptors:
            environment |= {"LISTEN_FDS": str(len(job.descriptors)), "LISTEN_FDNAMES": contract.DESCRIPTOR_NAMES}
        return spawn.spawn(
            job.argv,
            directory=job.directory,
            environment=environment,
            marker=job.launch.id,
            log=job.log,
            user=user,
            record=record,
            descriptors=[job.private[variable] for variable in job.descriptors],
            lock=job.lock,
        )

    async def stop(self, launch: Launch, stopper: Stopper | None, grace: float) -> tuple[str, ...]:
        return await stopper.stop(grace) if stopper else ()

    def _who(self, job: Job) -> dict[str, str]:
        if job.user is None:
            return {"HOME": os.path.expanduser("~"), "USER": os.environ.get("USER", str(os.geteuid()))}
        home = job.user.directory or f"{self._home.target(job.target.name)}/home"
        if job.user.directory is None:
            disk.owned_directory(home, job.user)
        return {"HOME": home, "USER": job.user.name}
