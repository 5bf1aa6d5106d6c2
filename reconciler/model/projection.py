"""What a record contributes to the file that Odin reads. Derived, so it cannot drift from the record."""

from reconciler.model import authority
from reconciler.model.record import Record
from reconciler.model.target import UNMODIFIED
from reconciler.wire import container, topology
from reconciler.wire.records import WireRecord


def envelopes(record: Record) -> tuple[container.Envelope, ...]:
    """Expected for as long as a release is admitted; an activation and a lease only while their launch is."""
    found: dict[tuple[str, str], container.Envelope] = {}

    def put(key: str, value: WireRecord, stored_ms: int) -> None:
        found[value.TYPE, key] = container.wrap(key, value, stored_ms)

    if record.intent.withdrawn or all(target.readiness in UNMODIFIED for target in record.targets()):
        return ()
    live = {launch.started: launch for launch in record.launches.live if launch.started}
    for started in filter(None, (record.launches.last_served, *live)):
        issued = authority.decode(started)
        expected, activation = issued.expected, issued.activation
        key = topology.incarnation_key(expected)
        anchor = topology.ProjectedAnchor(
            trust_anchor_id=topology.anchor_key(expected.target),
            service_id=expected.target,
            runtime_id=expected.runtime_id,
            signer_identity_id=expected.expected_signer_identity_id,
            signer_public_key=issued.provider_key,
            bound_at_unix_millis=started.provider_created_ms,
        )
        put(anchor.trust_anchor_id, anchor, anchor.bound_at_unix_millis)
        put(key, expected, activation.issued_at_unix_millis)
        if started in live:
            put(key, activation, activation.issued_at_unix_millis)
            if lease := authority.lease_of(live[started], issued):
                put(key, lease, lease.issued_at_unix_millis)
    return tuple(found.values())
