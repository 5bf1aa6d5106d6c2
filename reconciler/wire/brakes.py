"""Idunn's two brake files."""

from typing import Annotated

from reconciler.wire import codec

Status = Annotated[str, codec.one_of("engaged", "released")]


class LifecycleBrake(codec.Record):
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


class DeploymentBrake(codec.Record):
    """A release carries an operator's signed approval. Here a brake only halts, so that is not examined."""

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
