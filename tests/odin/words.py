"""Odin's word on a launch, and the launch as the reconciler records it."""

import dataclasses
import time

from reconciler.model import record, target
from reconciler.wire import topology


def restated(found, key, **changes):
    """A correlation with some slots changed, signed anew. By default it is the next one, and made just now."""
    slots = {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
    del slots["signature"], slots["signer_identity_id"]
    slots |= {"publisher_sequence": found.publisher_sequence + 1, "observed_at_unix_millis": time.time_ns() // 10**6}
    return topology.sign(key, **slots | changes)


def recorded(authority, *, lease=None, provider_created_ms=1):
    expected, activation = authority.expected, authority.activation
    started = record.Started(
        record.Handle("boot 1 1", "pid 1"),
        None,
        expected.digest,
        expected.encode().hex(),
        activation.encode().hex(),
        authority.provider_key.hex(),
        provider_created_ms,
    )
    granted = lease and record.Lease(lease.warming_presence_sha256, lease.lease_epoch, lease.issued_at_unix_millis)
    writer = expected.write_lease_required
    return record.Launch(activation.runtime_instance_id, 1, "release", writer, target.Workload(), started, granted)
