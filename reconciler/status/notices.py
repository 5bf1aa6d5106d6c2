"""Why what runs is not what its binding says, though nothing has failed. `status` and the dry run show these."""

import contextlib
from collections.abc import Mapping

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import files, threads
from reconciler.model import differences, urls
from reconciler.model.facts import Desired
from reconciler.model.record import Launch, Record
from reconciler.model.target import Target

_secrets = threads.StallGuard[list[str]]()


def about(home: Home, record: Record, desired: Desired | None, records: Mapping[str, Record]) -> list[str]:
    name, admitted, running = record.name, record.admitted, record.running
    if admitted is None or record.wanted is None or record.withdrawn or record.deploy:
        return []
    target, found = admitted.release.target, []
    binding = desired.target if desired and desired.target else record.wanted
    if binding.digest not in (record.tried, target.digest) and not record.hold:
        found.append(f"its binding has changed, and is not deployed yet; `reconcile up {name}` deploys it")
    if is_rolled_back(record):
        variables = ", ".join(differences.variables(target, record.wanted))
        older = f", and differs from the binding in {variables}" if variables else ""
        found.append(f"it is rolled back{older}; `reconcile up {name}` deploys the binding and its files again")
    for needed in filter(None, (provider.name for provider in admitted.release.providers)):
        if needed in records and records[needed].wanted and records[needed].stop:
            found.append(f"it needs {needed}, which is down; `reconcile up {needed}` starts it")
        elif needed not in records or records[needed].wanted is None:
            found.append(f"it needs {needed}, which has no binding any more; put that back, or correct `run.needs`")
    for variable, provider in stale_urls(record, records).items():
        found.append(f"its {variable} no longer leads to {provider}, which has moved; `reconcile up {name}` renews it")
    if running and target.secret_files:
        with contextlib.suppress(Refusal):
            for variable in _secrets.read(name, lambda: _replaced_secrets(home, target, running.launch)):
                found.append(f"the file of {variable} has changed; `reconcile restart {name}` would pick it up")
    return found


def is_rolled_back(record: Record) -> bool:
    """Whether it runs an earlier release than its binding and source describe, because somebody asked for that."""
    if record.admitted is None or record.wanted is None:
        return False
    overridden = record.tried == record.wanted.digest != record.admitted.release.target.digest
    return bool(record.rolled_back_from) or (overridden and not (record.failure or record.deploy or record.hold))


def stale_urls(record: Record, records: Mapping[str, Record]) -> dict[str, str]:
    """The variables that hold an address at which their provider no longer is, each with that provider."""
    stale = {}
    for provider in record.admitted.release.providers if record.admitted else ():
        other = records.get(provider.name or "")
        if (
            provider.dependency.variable
            and other
            and other.admitted
            and urls.for_dependents(other) != provider.endpoint
        ):
            stale[provider.dependency.variable] = other.name
    return stale


def _replaced_secrets(home: Home, target: Target, launch: Launch) -> list[str]:
    """The variables whose file is no longer what the launch was given a copy of."""
    replaced = []
    for variable, path in target.secret_files.items():
        with contextlib.suppress(OSError):
            if files.read(path) != files.read(f"{home.launch(target.name, launch)}/{variable}"):
                replaced.append(variable)
    return replaced
