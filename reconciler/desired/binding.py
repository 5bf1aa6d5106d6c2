"""The binding: Idunn's model, with a default for everything but the program."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.desired import values as v
from reconciler.desired.document import Table


class Run(Table):
    command: v.Argv = Field(description="The program and its arguments. `{host}` and `{port}` are replaced.")
    directory: v.LocalPath | None = Field(None, description="Sealed into the release, where the app then runs.")
    environment: dict[v.AnyEnvName, v.Value] = Field({}, description="Variables for the app.")
    health_path: v.UrlPath | None = Field(None, description="For an unmodified app: ready on a 2xx here.")
    health: Literal["connect"] | None = Field(None, description="For an unmodified app: ready once it listens.")
    health_contract: v.Id | None = Field(None, description="By default `<target>.runtime-health`.")
    stateful: bool = Field(False, description="One writer at a time. The app gets `STATE_DIRECTORY`.")
    needs: v.Set[v.TargetName] = Field([], description="Targets to wait for. Each arrives as `<NAME>_URL`.")


class Route(Table):
    stable_endpoint: v.Endpoint = Field(description="Where clients connect: `http`, `https`, `tcp`, `udp` or `rudp`.")
    hosts: v.Set[v.HostName] = Field([], description="Host names. Several targets may then share a listener.")
    certificate: v.LocalPath | None = Field(None, description="PEM chain, for `https`.")
    certificate_key: v.LocalPath | None = Field(None, description="PEM key, for `https`.")
    redirect_from: v.Endpoint | None = Field(None, description="An `http` endpoint that redirects here.")
    driver: Literal["nginx-http", "nginx-stream-tcp", "nginx-stream-udp"] | None = Field(
        None, description="By default it follows from the endpoint."
    )
    route_id: v.Id | None = Field(None, description="Names the upstream and the firewall rule. By default the target.")
    private_host: v.Loopback = Field("127.0.0.1", description="Where launches listen.")
    private_port_start: v.Port | None = Field(None, description="First private port. By default the home's range.")
    private_port_end: v.Port | None = Field(None, description="Last private port.")
    config_path: v.AbsolutePath | None = Field(None, description="The fragment to write for the host's nginx.")
    reload_unit: (
        Annotated[v.Text, v.matching(r"[^/\\]*\.service", "is not a service unit", 'write "nginx.service"')] | None
    ) = Field(None, description="The unit of the host's nginx.")
    firewall: Literal["ufw", "none"] | None = Field(None, description="By default `ufw` only with `config_path`.")


class Workload(Table):
    user: v.UserName | None = Field(None, description="The user to run as. Under root, by default a uid of its own.")
    candidate_bind: Literal["host-port", "url"] = Field(
        "host-port", description="The form of `GAMECULT_IDUNN_CANDIDATE_BIND`. TypeScript apps need `url`."
    )
    descriptors: bool | None = Field(
        None, description="Pass the keys as descriptors 3 and 4. By default yes, if the app signs and is not gunicorn."
    )
    state_contract_sha256: v.Digest | None = Field(None, description="Replaces the derived digest.")


class Rollout(Table):
    drain_seconds: Annotated[int, Field(ge=0, lt=2**32)] = Field(
        30, description="How long a replaced launch may keep its connections."
    )
    retain_releases: Annotated[int, Field(ge=2, lt=2**32)] = Field(3, description="Releases kept, with the admitted.")


class Deadlines(Table):
    sealing_seconds: v.Seconds | None = None
    starting_seconds: v.Seconds | None = None
    warming_seconds: v.Seconds | None = None
    fencing_seconds: v.Seconds | None = None
    leasing_seconds: v.Seconds | None = None
    awaiting_ready_seconds: v.Seconds | None = None
    routing_seconds: v.Seconds | None = None
    committing_seconds: v.Seconds | None = None


class Supervision(Table):
    challenge_seconds: Annotated[float, Field(ge=0.05, le=86400)] = Field(30, description="Time between challenges.")


class Binding(Table):
    format: Literal["gamecult.idunn.operator_binding.v2"] | None = Field(None, alias="schema")
    target: v.TargetName | None = Field(None, description="By default the file's name without `.toml`.")
    run: Run
    route: Route | None = None
    workload: Workload = Workload()
    rollout: Rollout = Rollout()
    deadlines: Deadlines = Deadlines()
    supervision: Supervision = Supervision()
