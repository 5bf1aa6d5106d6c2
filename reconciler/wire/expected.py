"""The Expected incarnation: what the reconciler means to run, written before the launch."""

import operator
import re
from typing import Annotated

from reconciler.wire import codec

ODIN_RENDEZVOUS = "odin.verse-rendezvous"
MANAGED = "managed-incarnation"
EXTERNAL = "external-operator-binding"
KINDS = ("bootstrap", "required", "optional", "shared-infrastructure", "private", EXTERNAL)

contract_of = operator.attrgetter("capability", "schema", "compatibility")
"""What identifies a capability or a dependency, and orders a list of them."""

SORTED = codec.ascending(contract_of, "capability, schema and compatibility")


def _is_repository(name: str) -> bool:
    parts = name.split("/")
    plain = all(re.fullmatch(r"[A-Za-z0-9._-]+", part) and part not in (".", "..") for part in parts)
    return plain and len(parts) >= 3 and "." in parts[0]


class Route(codec.WireRecord):
    route_id: codec.Id
    transport: Annotated[str, codec.one_of("http", "tcp", "rudp")]
    stable_endpoint: codec.Endpoint
    candidate_endpoint: codec.Endpoint

    def validate(self) -> None:
        scheme = f"{self.transport}://"
        stable = (scheme, "https://") if self.transport == "http" else scheme
        codec.require(self.stable_endpoint.startswith(stable), f"stable_endpoint must start with {scheme}")
        codec.require(self.candidate_endpoint.startswith(scheme), f"candidate_endpoint must start with {scheme}")
        codec.require(self.stable_endpoint != self.candidate_endpoint, "the two endpoints must differ")


class Capability(codec.WireRecord):
    capability: codec.Id
    schema: codec.Id
    compatibility: codec.Id
    minimum_capacity: codec.Capacity


class Dependency(codec.WireRecord):
    kind: Annotated[str, codec.one_of(*KINDS)]
    capability: codec.Id
    schema: codec.Id
    compatibility: codec.Id
    minimum_capacity: codec.Capacity
    startup: Annotated[str, codec.one_of("before-start", "before-promotion")]
    provider_id: codec.Id | None = None
    provider_authority: Annotated[str, codec.one_of(MANAGED, EXTERNAL)] | None = None
    provider_expected_projection_sha256: codec.Digest | None = None
    provider_endpoint: codec.Endpoint | None = None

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


class Expected(codec.WireRecord):
    TYPE = "idunn.expected_incarnation"
    SCHEMA = "idunn.expected_incarnation.v2"

    schema_version: str = SCHEMA
    target: codec.Id
    plan_id: codec.Digest
    incarnation_id: codec.Id
    sealed_release_id: codec.Digest
    source_repository: Annotated[codec.Id, codec.Rule("like example.org/owner/name", _is_repository)]
    source_revision: Annotated[str, codec.matching("[0-9a-f]{40}", "40 lowercase hex digits")]
    recipe_sha256: codec.Digest
    runtime_id: codec.Id
    expected_signer_identity_id: codec.Id
    health_contract: codec.Id
    artifact_sha256: codec.Digest
    state_schema_generation: codec.Id | None = None
    state_contract_sha256: codec.Digest | None = None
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
    codec.require(
        (generation is None) == (contract is None),
        "state_schema_generation and state_contract_sha256 must both be set, or neither",
    )
