"""The records in Idunn's brake files: one for restarts, and a current and an older one for deploys."""

from typing import Annotated, ClassVar

from reconciler.wire import codec, container

Status = Annotated[str, codec.one_of("engaged", "released")]
NOT_BLANK = codec.Rule("more than white space", str.strip)


class LifecycleBrake(codec.WireRecord):
    TYPE = "idunn.lifecycle_brake"
    SCHEMA = "idunn.lifecycle_brake.v1"

    schema_version: str = SCHEMA
    authority: Annotated[str, codec.one_of("idunn.root")] = "idunn.root"
    runtime_id: codec.Id
    target: codec.Id
    scope: Annotated[str, codec.one_of("continuity-restart")] = "continuity-restart"
    status: Status
    reason: codec.Id
    updated_at: codec.Millis
    released_until: codec.Millis | None = None

    def validate(self) -> None:
        until = self.released_until
        codec.require(not until or (self.status == "released" and until > self.updated_at), "released_until is amiss")


class DeploymentStop(codec.WireRecord):
    """The deployment brake that Idunn and its steward have written since November 2026. It is unsigned."""

    TYPE = "idunn.deployment_stop"
    SCHEMA = "idunn.deployment_stop.v1"
    KEY: ClassVar[str] = "deployment-stop"

    schema_version: str = SCHEMA
    runtime_id: Annotated[str, codec.text(256), NOT_BLANK]
    state: Annotated[str, codec.one_of("engaged", "clear")]
    by: Annotated[str, codec.text(256), NOT_BLANK]
    reason: Annotated[str, codec.text(1024), NOT_BLANK]
    at: codec.Millis
    sequence: codec.Positive


class DeploymentBrake(codec.WireRecord):
    """The older deployment brake.

    A release carries an operator's signed approval. Here a brake only halts, so that is not examined.
    """

    TYPE = "idunn.deployment_brake"
    SCHEMA = "idunn.deployment_brake.v1"

    schema_version: str = SCHEMA
    brake_id: Annotated[str, codec.one_of("idunn/deployment-brake")] = "idunn/deployment-brake"
    authority: Annotated[str, codec.one_of("idunn.deployment-brake")] = "idunn.deployment-brake"
    runtime_id: codec.Id
    status: Status
    scope: Annotated[str, codec.one_of("deployment", "all")] = "deployment"
    reason: codec.Id
    observed_at: codec.Millis
    expires_at: codec.Millis | None = None
    authorization_id: codec.Id | None = None
    authorization_purpose: codec.Id | None = None
    authorized_release_id: codec.Id | None = None
    authorized_deployment_id: codec.Id | None = None
    authorized_by: codec.Id | None = None
    authorization_issued_at: codec.Millis | None = None
    authorization_expires_at: codec.Millis | None = None
    signature_algorithm: codec.Algorithm | None = None
    signature: Annotated[bytes, codec.sized(64), codec.Ints(or_bin=True)] | None = None
    private_state_exposed: bool = False
    updated_by: codec.Id


def read_deployment(data: bytes) -> DeploymentStop | DeploymentBrake:
    """The one record of a deployment brake's store, in either form."""
    envelopes = container.unpack(data)
    codec.require(envelopes, "the store holds no record")
    if envelopes[0].type == DeploymentBrake.TYPE:
        return DeploymentBrake.decode(container.sole_payload(envelopes, DeploymentBrake.TYPE, DeploymentBrake.SCHEMA))
    payload = container.sole_payload(envelopes, DeploymentStop.TYPE, DeploymentStop.SCHEMA)
    codec.require(envelopes[0].key == DeploymentStop.KEY, f"the record's key is not {DeploymentStop.KEY}")
    return DeploymentStop.decode(payload)
