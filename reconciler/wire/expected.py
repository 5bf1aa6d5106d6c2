"""The Expected incarnation: what the reconciler means to run, written before the launch."""

import operator
import re
from typing import Annotated

from reconciler.wire import codec, slots
from reconciler.wire.records import WireRecord

ODIN_RENDEZVOUS = "odin.verse-rendezvous"
MANAGED = "managed-incarnation"
EXTERNAL = "external-operator-binding"
KINDS = ("bootstrap", "required", "optional", "shared-infrastructure", "private", EXTERNAL)

contract_of = operator.attrgetter("capability", "schema", "compatibility")
"""What identifies a capability or a dependency, and orders a list of them."""

SORTED = slots.ascending(contract_of, "capability, schema and compatibility")


def _is_repository(name: str) -> bool:
    host, *path = name.split("/")
    is_plain = all(re.fullmatch(r"[A-Za-z0-9._-]+", part) and part not in (".", "..") for part in (host, *path))
    return is_plain and "." in host and len(path) >= 2


class Route(WireRecord):
    """Where clients reach the target, and where this launch listens."""

    route_id: slots.Id
    transport: Annotated[str, slots.one_of("http", "tcp", "rudp")]
    stable_endpoint: slots.Endpoint
    candidate_endpoint: slots.Endpoint

    def validate(self) -> None:
        scheme = f"{self.transport}://"
        stable = (scheme, "https://") if self.transport == "http" else scheme
        codec.require(self.stable_endpoint.startswith(stable), f"stable_endpoint must start with {scheme}")
        codec.require(self.candidate_endpoint.startswith(scheme), f"candidate_endpoint must start with {scheme}")
        codec.require(self.stable_endpoint != self.candidate_endpoint, "the two endpoints must differ")


class Capability(WireRecord):
    """Something that the app must offer to others, and how much of it at least."""

    capability: slots.Id
    schema: slots.Id
    compatibility: slots.Id
    minimum_capacity: slots.Capacity


class Dependency(WireRecord):
    """A capability that the app needs, and the provider that was selected for it, if any."""

    kind: Annotated[str, slots.one_of(*KINDS)]
    capability: slots.Id
    schema: slots.Id
    compatibility: slots.Id
    minimum_capacity: slots.Capacity
    startup: Annotated[str, slots.one_of("before-start", "before-promotion")]
    provider_id: slots.Id | None = None
    provider_authority: Annotated[str, slots.one_of(MANAGED, EXTERNAL)] | None = None
    provider_expected_projection_sha256: slots.Digest | None = None
    provider_endpoint: slots.Endpoint | None = None

    def validate(self) -> None:
        codec.require(
            self.kind != "bootstrap" or self.startup == "before-start", "bootstrap needs startup before-start"
        )
        name, endpoint = self.provider_id, self.provider_endpoint
        projection = self.provider_expected_projection_sha256
        if self.provider_authority is None:
            codec.require(not (name or projection or endpoint), "a provider needs a provider_authority")
        elif self.provider_authority == MANAGED:
            codec.require(
                name and projection and self.kind != EXTERNAL,
                f"a managed provider needs an id, an Expected digest and a kind other than {EXTERNAL}",
            )
        else:
            codec.require(
                name and endpoint and not projection and self.kind == EXTERNAL,
                f"an external provider needs an id, an endpoint, no Expected digest and the kind {EXTERNAL}",
            )


class Expected(WireRecord):
    """One release of a target, as it is to run at one address. Idunn calls a release a plan."""

    TYPE = "idunn.expected_incarnation"
    SCHEMA = "idunn.expected_incarnation.v2"

    schema_version: str = SCHEMA
    target: slots.Id
    plan_id: slots.Digest
    incarnation_id: slots.Id
    sealed_release_id: slots.Digest
    source_repository: Annotated[slots.Id, slots.Rule("like example.org/owner/name", _is_repository)]
    source_revision: Annotated[str, slots.matching("[0-9a-f]{40}", "40 lowercase hex digits")]
    recipe_sha256: slots.Digest
    runtime_id: slots.Id
    expected_signer_identity_id: slots.Id
    health_contract: slots.Id
    artifact_sha256: slots.Digest
    state_schema_generation: slots.Id | None = None
    state_contract_sha256: slots.Digest | None = None
    write_lease_required: bool = False
    route: Route | None = None
    capabilities: Annotated[tuple[Capability, ...], SORTED] = ()
    dependencies: Annotated[tuple[Dependency, ...], SORTED] = ()

    def validate(self) -> None:
        require_state_pair(self.state_schema_generation, self.state_contract_sha256)
        codec.require(
            self.state_schema_generation or not self.write_lease_required,
            "write_lease_required needs a state_schema_generation",
        )


def require_state_pair(generation: str | None, contract: str | None) -> None:
    """Raise `WireError` if only one of the two slots that describe an app's state is set."""
    codec.require(
        (generation is None) == (contract is None),
        "state_schema_generation and state_contract_sha256 must both be set, or neither",
    )
