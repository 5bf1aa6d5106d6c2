"""Idunn's brake files. An absent or released one allows. Anything else halts, with its reason."""

import os
import stat

from reconciler.errors import Refusal, describe
from reconciler.model.record import Brake
from reconciler.model.target import BrakeFile, Target
from reconciler.observed import access, clock, files
from reconciler.wire import brakes, codec, container


def engaged(target: Target) -> dict[Brake, str]:
    found: dict[Brake, str] = {}
    for file in target.brake_files:
        try:
            reason = _reason(file, target)
        except FileNotFoundError:
            reason = None
        except codec.WireError as error:
            reason = f"it is unreadable: {error}"
        except (OSError, Refusal) as error:
            reason = f"it is unreadable: {describe(error)}"
        if reason:
            found[file.brake] = f"{file.path}: {reason}"
    return found


def _reason(file: BrakeFile, target: Target) -> str | None:
    found = os.lstat(file.path)
    if not stat.S_ISREG(found.st_mode):
        return "it is not a regular file"
    if found.st_uid not in ((access.account(file.owner).pw_uid,) if file.owner else (0, os.geteuid())):
        return f"it does not belong to {file.owner or 'root or the reconciler'}"
    data = files.read(file.path)
    lifecycle = container.only(data, brakes.LifecycleBrake) if file.brake == "lifecycle" else None
    record = lifecycle if file.brake == "lifecycle" else container.only(data, brakes.DeploymentBrake)
    if record is None:
        return None
    if record.runtime_id != target.identity.runtime_id or (lifecycle and lifecycle.target != target.name):
        return "it is for another target"
    if lifecycle and lifecycle.released_until and lifecycle.released_until <= clock.wall_ms():
        return "its release has run out"
    return record.reason if record.status == "engaged" else None
