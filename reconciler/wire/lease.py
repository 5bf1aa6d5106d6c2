"""The write lease: permission for one launch, and no other, to write a target's state."""

from reconciler.wire import activation, codec, slots
from reconciler.wire.records import WireRecord


class Lease(WireRecord):
    """Names the launch that may write, and the presence in which it said that it was warming."""

    TYPE = "idunn.process_write_lease"
    SCHEMA = "idunn.process_write_lease.v1"

    schema_version: str = SCHEMA
    target: slots.Id
    expected_projection_sha256: slots.Digest
    plan_id: slots.Digest
    incarnation_id: slots.Id
    sealed_release_id: slots.Digest
    activation_witness_sha256: slots.Digest
    state_schema_generation: slots.Id
    state_contract_sha256: slots.Digest
    runtime_id: slots.Id
    runtime_instance_id: slots.Digest
    warming_presence_sha256: slots.Digest
    lease_epoch: slots.Positive
    issued_at_unix_millis: slots.Millis

    def names(self, authority: activation.Authority) -> bool:
        """Whether it was granted to this very launch."""
        return all(getattr(self, slot) == value for slot, value in authority.launch_slots().items())


def grant(authority: activation.Authority, *, warming_digest: str, epoch: int, issued_ms: int) -> Lease:
    """Return a lease for the launch that signed the warming presence with this digest."""
    codec.require(authority.expected.write_lease_required, f"{authority.expected.target} takes no write lease")
    return Lease(
        **authority.launch_slots(),
        warming_presence_sha256=warming_digest,
        lease_epoch=epoch,
        issued_at_unix_millis=issued_ms,
    )
