"""The records in Idunn's brake files: one for restarts, and a current and an older one for deploys."""

from typing import Annotated, ClassVar

from reconciler.wire import codec, container, slots
from reconciler.wire.records import WireRecord

Status = Annotated[str, slots.one_of("engaged", "released")]
NOT_BLANK = slots.Rule("more than white space", str.strip)


class LifecycleBrake(WireRecord):
    """The brake that keeps one target from being started again."""

    TYPE = "idunn.lifecycle_brake"
    SCHEMA = "idunn.lifecycle_brake.v1"

    schema_version: str = SCHEMA
    authority: Annotated[str, slots.one_of("idunn.root")] = "idunn.root"
    runtime_id: slots.Id
    target: slots.Id
    scope: Annotated[str, slots.one_of("continuity-restart")] = "continuity-restart"
    status: Status
    reason: slots.Id
    updated_at: slots.Millis
    released_until: slots.Millis | None = None

    def validate(self) -> None:
        if self.released_until:
            is_possible = self.status == "released" and self.released_until > self.updated_at
            codec.require(is_possible, "released_until is amiss")


class DeploymentStop(WireRecord):
    """The deployment brake that Idunn and its steward have written since November 2026. It is unsigned."""

    TYPE = "idunn.deployment_stop"
    SCHEMA = "idunn.deployment_stop.v1"
    KEY: ClassVar[str] = "deployment-stop"

    schema_version: str = SCHEMA
    runtime_id: Annotated[str, slots.text(256), NOT_BLANK]
    state: Annotated[str, slots.one_of("engaged", "clear")]
    by: Annotated[str, slots.text(256), NOT_BLANK]
    reason: Annotated[str, slots.text(1024), NOT_BLANK]
    at: slots.Millis
    sequence: slots.Positive


class DeploymentBrake(WireRecord):
    """The older deployment brake.

    A release carries an operator's signed approval. Here a brake only halts, so that is not examined.
    """

    TYPE = "idunn.deployment_brake"
    SCHEMA = "idunn.deployment_brake.v1"

    schema_version: str = SCHEMA
    brake_id: Annotated[str, slots.one_of("idunn/deployment-brake")] = "idunn/deployment-brake"
    authority: Annotated[str, slots.one_of("idunn.deployment-brake")] = "idunn.deployment-brake"
    runtime_id: slots.Id
    status: Status
    scope: Annotated[str, slots.one_of("deployment", "all")] = "deployment"
    reason: slots.Id
    observed_at: slots.Millis
    expires_at: slots.Millis | None = None
    authorization_id: slots.Id | None = None
    authorization_purpose: slots.Id | None = None
    authorized_release_id: slots.Id | None = None
    authorized_deployment_id: slots.Id | None = None
    authorized_by: slots.Id | None = None
    authorization_issued_at: slots.Millis | None = None
    authorization_expires_at: slots.Millis | None = None
    signature_algorithm: slots.Algorithm | None = None
    signature: Annotated[bytes, slots.sized(64), slots.Ints(or_bin=True)] | None = None
    private_state_exposed: bool = False
    updated_by: slots.Id


def read_deployment(data: bytes) -> DeploymentStop | DeploymentBrake:
    """Return the one record of a deployment brake's store, in either form."""
    envelopes = container.unpack(data)
    codec.require(envelopes, "the store holds no record")
    if envelopes[0].type == DeploymentBrake.TYPE:
        return DeploymentBrake.decode(container.sole_payload(envelopes, DeploymentBrake.TYPE, DeploymentBrake.SCHEMA))
    payload = container.sole_payload(envelopes, DeploymentStop.TYPE, DeploymentStop.SCHEMA)
    codec.require(envelopes[0].key == DeploymentStop.KEY, f"the record's key is not {DeploymentStop.KEY}")
    return DeploymentStop.decode(payload)
