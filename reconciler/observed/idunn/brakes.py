"""Idunn's brake files. An absent, clear or released one allows. Anything else halts, with its reason."""

import os
import stat

from reconciler.errors import Refusal, describe
from reconciler.linux import access, clock, files
from reconciler.model.record import Brake
from reconciler.model.target import BrakeFile, Target
from reconciler.wire import brakes, codec, container


def engaged(target: Target) -> dict[Brake, str]:
    """Why each brake that halts the target does so."""
    found: dict[Brake, str] = {}
    for file in target.brake_files:
        try:
            reason = _reason(file, target)
        except FileNotFoundError:
            reason = _when_absent(file)
        except codec.WireError as error:
            reason = f"it is unreadable: {error}; write it anew, or delete it"
        except (OSError, Refusal) as error:
            reason = f"it is unreadable: {describe(error)}"
        if reason:
            found[file.brake] = f"{file.path}: {reason}"
    return found


def _when_absent(file: BrakeFile) -> str | None:
    """A missing directory may be a misspelt path or a disk that is not mounted, with an engaged brake on it."""
    if file.brake == "deployment" and not os.path.isdir(os.path.dirname(file.path)):
        return "its directory does not exist; create it, or correct the path under [brakes]"
    return None


def _reason(file: BrakeFile, target: Target) -> str | None:
    found = os.lstat(file.path)
    if not stat.S_ISREG(found.st_mode):
        return "it is not a regular file"
    owners = (access.account(file.owner).pw_uid,) if file.owner else (0, os.geteuid())
    if found.st_uid not in owners:
        return f"it does not belong to {file.owner or 'root or the reconciler'}"
    data = files.read(file.path)
    codec.require(data, "the file is empty")
    return _lifecycle_reason(data, target) if file.brake == "lifecycle" else _deployment_reason(data, target)


def _lifecycle_reason(data: bytes, target: Target) -> str | None:
    record = container.only(data, brakes.LifecycleBrake)
    if record is None:
        return None
    if (record.runtime_id, record.target) != (target.identity.runtime_id, target.name):
        return f"it is for another target, {record.target}, with the runtime id {record.runtime_id}"
    if record.released_until and record.released_until <= clock.wall_ms():
        return "its release has run out"
    return record.reason if record.status == "engaged" else None


def _deployment_reason(data: bytes, target: Target) -> str | None:
    record = brakes.read_deployment(data)
    if record.runtime_id != target.identity.runtime_id:
        return f"it is for another target, with the runtime id {record.runtime_id}"
    if isinstance(record, brakes.DeploymentStop):
        return f"{record.reason} (by {record.by})" if record.state == "engaged" else None
    return record.reason if record.status == "engaged" else None
