"""The write lease: permission for one launch, and no other, to write a target's state."""

from reconciler.wire import activation, codec


class Lease(codec.WireRecord):
    TYPE = "idunn.process_write_lease"
    SCHEMA = "idunn.process_write_lease.v1"

    schema_version: str = SCHEMA
    target: codec.Id
    expected_projection_sha256: codec.Digest
    plan_id: codec.Digest
    incarnation_id: codec.Id
    sealed_release_id: codec.Digest
    activation_witness_sha256: codec.Digest
    state_schema_generation: codec.Id
    state_contract_sha256: codec.Digest
    runtime_id: codec.Id
    runtime_instance_id: codec.Digest
    warming_presence_sha256: codec.Digest
    lease_epoch: codec.Positive
    issued_at_unix_millis: codec.Millis

    def names(self, authority: activation.Authority) -> bool:
        """Whether it was granted to this very launch."""
        return all(getattr(self, slot) == value for slot, value in authority.launch_slots().items())


def grant(authority: activation.Authority, *, warming_digest: str, epoch: int, issued_ms: int) -> Lease:
    codec.require(authority.expected.write_lease_required, f"{authority.expected.target} takes no write lease")
    return Lease(
        **authority.launch_slots(),
        warming_presence_sha256=warming_digest,
        lease_epoch=epoch,
        issued_at_unix_millis=issued_ms,
    )
