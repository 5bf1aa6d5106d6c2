"""The binding: Idunn's model, with a default for everything but the program."""

from typing import Annotated, Any, Literal

from pydantic import Field

from reconciler.desired import recipe_schema
from reconciler.desired import values as v
from reconciler.desired.document import Table
from reconciler.model import phases
from reconciler.model.phases import Phase

FORMAT = "gamecult.idunn.operator_binding.v2"
PRESENCE_IDENTITY = "GAMECULT_RUNTIME_PRESENCE_IDENTITY"
Branch = Annotated[
    v.Text, v.matching(r"refs/heads/[^\s:*?^~\[\\]+", "is not a branch", 'write it in full, as in "refs/heads/main"')
]
Image = Annotated[
    v.Text, v.matching(r"[^-].*@sha256:[0-9a-f]{64}", "is not pinned", "end it with @sha256: and its digest")
]
Ids = Annotated[str, v.matching(r"0*[1-9][0-9]{0,9}:0*[1-9][0-9]{0,9}", "is not UID:GID", "use two numbers above 0")]
Percent = Annotated[int, Field(ge=1, le=100_000)]
Affordance = Literal["source-read", "artifact-write", "build-cache", "secret-read"]


class Run(Table):
    command: v.Argv = Field(description="The program and its arguments. `{host}` and `{port}` are replaced.")
    directory: v.LocalPath | None = Field(None, description="Sealed into the release, where the app then runs.")
    environment: dict[v.AnyEnvName, v.Value] = Field({}, description="Variables for the app.")
    health_path: v.UrlPath | None = Field(None, description="For an unmodified app: ready on a 2xx here.")
    health: Literal["connect"] | None = Field(None, description="For an unmodified app: ready once it listens.")
    health_contract: v.Id | None = Field(None, description="By default `<target>.runtime-health`.")
    stateful: bool = Field(False, description="One writer at a time. The app gets `STATE_DIRECTORY`.")
    needs: v.Set[v.TargetName] = Field([], description="Targets to wait for. Each arrives as `<NAME>_URL`.")
    stop_signal: v.StopSignal = Field("TERM", description="Asks the app to stop.")
    stop_seconds: v.Seconds = Field(90, description="How long it then has, before it is killed.")


class Source(Table):
    directory: v.LocalPath = Field(description="A local tree to build from. `up` picks up edits.")
    recipe_path: v.RelativePath = Field("deployment/idunn/recipe.toml", description="The recipe's place in it.")


class Gitlink(Table):
    origin: v.Origin = Field(description="Where this submodule is fetched from.")


class Repository(Table):
    origin: v.Origin = Field(description="An `https://` or `file://` address, or a path.")
    admitted_ref: Branch | None = Field(None, description="The only branch deployed. By default the origin's `HEAD`.")
    minimum_revision: v.CommitId | None = Field(None, description="The commit must be this one, or descend from it.")
    selection: Literal["ref-head", "pinned-object", "signed-release"] | None = Field(
        None, description="By default it follows from `pinned_revision`. `signed-release` is refused at deploy."
    )
    pinned_revision: v.CommitId | None = Field(None, description="A commit on the branch, instead of its head.")
    release_authority_store: v.AbsolutePath | None = Field(None, description="For `signed-release`.")
    checkout: v.AbsolutePath | None = Field(None, description="The bare clone. By default under the home.")
    recipe_path: v.RelativePath = Field("deployment/idunn/recipe.toml", description="The recipe's place in the tree.")
    gitlinks: dict[v.RelativePath, Gitlink] = {}


class Runner(Table):
    driver: Literal["host-native", "docker"] = Field("host-native", description="`host-native` is not a sandbox.")
    affordances: v.Set[Affordance] | None = Field(
        None, description="What it may do. By default, what it is set up for."
    )
    allowed_programs: Annotated[v.Set[v.Program], Field(min_length=1)] | None = Field(
        None, description="What a step may start. By default anything."
    )
    environment: dict[v.EnvName, v.Text] = Field({}, description="Values that a step may ask for.")
    cache_root: v.Text | None = Field(None, description="A directory kept between builds; `/cache` in a container.")
    secret_files: dict[v.EnvName, v.AbsolutePath] = Field({}, description="docker: files that a step may ask for.")
    image: Image | None = Field(None, description="docker: the image, pinned by digest.")
    user: Ids | None = Field(None, description="docker: `UID:GID`. By default the target's build user.")
    network_profile: v.Id | None = Field(None, description="docker: `bridge` or a network's name. By default none.")
    memory_mebibytes: v.Count | None = Field(None, description="docker: by default 2048.")
    cpu_quota_percent: Percent | None = Field(None, description="docker: by default 100, which is one CPU.")
    pids_limit: v.Count | None = Field(None, description="docker: by default 512.")
    tmpfs_mebibytes: v.Count | None = Field(None, description="docker: the size of `/tmp`. By default 256.")


class Member(Table):
    stable_endpoint: v.Endpoint = Field(description="A second listener. Not built: refused at deploy.")
    private_port_start: v.Port = Field(description="The start of its private range.")
    max_connections: v.Port = Field(128, description="For all its connections together.")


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
    member: Member | None = None


class Carry(Table):
    source: v.AbsolutePath = Field(description="static-release: a file of the operator's.")
    destination: v.Leaf = Field(description="static-release: its name in the release.")


class Workload(Table):
    driver: Literal["process", "systemd-transient", "host-actuator", "static-release"] = Field(
        "process", description="The last two are refused at deploy."
    )
    environment: dict[v.AnyEnvName, v.Value] = Field({}, description="Variables for the app.")
    secret_files: dict[v.EnvName, v.Text] = Field({}, description="Each variable holds the path of a private copy.")
    argument_bindings: dict[v.Id, v.Text] = Field({}, description="Values for a recipe's `binding` arguments.")
    health_path: v.UrlPath | None = Field(None, description="As under `[run]`.")
    health: Literal["connect"] | None = Field(None, description="As under `[run]`.")
    stop_signal: v.StopSignal | None = Field(None, description="As under `[run]`.")
    stop_seconds: v.Seconds | None = Field(None, description="As under `[run]`.")
    user: v.UserName | None = Field(None, description="The user to run as. Under root, by default a uid of its own.")
    candidate_bind: Literal["host-port", "url"] = Field(
        "host-port", description="The form of `GAMECULT_IDUNN_CANDIDATE_BIND`. TypeScript apps need `url`."
    )
    descriptors: bool | None = Field(
        None, description="Pass the keys as descriptors 3 and 4. By default yes, if the app signs and is not gunicorn."
    )
    state_contract_sha256: v.Digest | None = Field(None, description="Replaces the derived digest.")
    release_root: v.Text | None = Field(None, description="Holds the releases. By default under the home.")
    runtime_root: v.Text | None = Field(None, description="Holds each launch's bundle. By default under the home.")
    state_root: v.Text | None = Field(None, description="The state directory. By default under the home.")
    unit_prefix: v.Id | None = Field(None, description="systemd: the start of the unit's name.")
    state_group: Annotated[v.Id, v.rule(lambda name: name not in ("root", "0"), "is root's", "name another")] | None = (
        Field(None, description="systemd: the group that owns the state.")
    )
    network: Literal["host-private", "none"] | None = Field(None, description="systemd: the host's network, or none.")
    hardening: Literal["strict"] | None = Field(None, description="systemd: always applied.")
    memory_mebibytes: v.Count | None = Field(None, description="systemd: the memory limit.")
    cpu_quota_percent: Percent | None = Field(None, description="systemd: 100 is one CPU.")
    read_only_paths: v.Set[v.AbsolutePath] = Field([], description="systemd: more paths to read.")
    read_write_paths: v.Set[v.AbsolutePath] = Field([], description="systemd: more paths to write.")
    devices: v.Set[v.AbsolutePath] = Field([], description="systemd: the devices that it may use.")
    host: v.Id | None = Field(None, description="host-actuator: the node.")
    host_trust_anchor_store: v.AbsolutePath | None = Field(None, description="host-actuator: the agent's key.")
    current_link: v.AbsolutePath | None = Field(None, description="static-release: the link to the live release.")
    carry: Carry | None = None


class RuntimeIdentity(Table):
    runtime_id: v.Id | None = Field(None, description="The service's stable name. By default the target.")
    expected_signer_identity_id: v.Id | None = Field(None, description="The identity that must sign its proofs.")
    trust_anchor_store: v.AbsolutePath | None = Field(None, description="That identity's public key.")


class WriteLease(Table):
    record_path: v.AbsolutePath = Field(description="The lease file. By default under the home.")


class Steward(Table):
    user: Annotated[v.UserName, v.rule(lambda name: name != "root", "is root", "name another user")] = Field(
        description="Must own the file."
    )
    store: v.AbsolutePath = Field(description="A second deployment brake.")


class Brakes(Table):
    deployment_store: v.AbsolutePath | None = Field(None, description="Idunn's brake file for deploys.")
    lifecycle_store: v.AbsolutePath | None = Field(None, description="Idunn's brake file for restarts.")
    steward: Steward | None = None


class Rollout(Table):
    strategy: Literal["candidate-then-promote", "stop-then-start"] = Field(
        "candidate-then-promote", description="The second goes only with `host-actuator`."
    )
    drain_seconds: v.UInt = Field(30, description="How long a replaced launch may keep its connections.")
    handover_drain_seconds: v.UInt = Field(5, description="The same for a stateful launch, whose successor waits.")
    retain_releases: Annotated[int, Field(ge=2, lt=2**32)] = Field(3, description="Releases kept, with the admitted.")


class Placement(Table):
    desired_replicas: int = Field(1, ge=1, le=1, description="Always one.")
    nodes: Annotated[
        v.Set[v.Id], v.rule(lambda nodes: len(nodes) == 1, "must name one node", "list just this host")
    ] = Field(["local"], description="Exactly one. Whatever its name, it is this host.")


class ExternalCapability(recipe_schema.Provided):
    provider_id: v.Id = Field(description="Its name.")
    endpoint: v.Text = Field(description="Where it is. It is never probed.")


def _deadline(phase: Phase) -> Any:
    recipes = f", or {phases.RECIPE_WARMING_SECONDS} for a recipe" if phase is Phase.WARMING else ""
    return Field(None, description=f"The limit of {phase}. By default {phases.TABLE[phase].seconds:g}{recipes}.")


class Deadlines(Table):
    sealing_seconds: v.Seconds | None = _deadline(Phase.SEALING)
    starting_seconds: v.Seconds | None = _deadline(Phase.STARTING)
    warming_seconds: v.Seconds | None = _deadline(Phase.WARMING)
    fencing_seconds: v.Seconds | None = _deadline(Phase.FENCING)
    leasing_seconds: v.Seconds | None = _deadline(Phase.LEASING)
    awaiting_ready_seconds: v.Seconds | None = _deadline(Phase.AWAITING_READY)
    routing_seconds: v.Seconds | None = _deadline(Phase.ROUTING)
    committing_seconds: v.Seconds | None = _deadline(Phase.COMMITTING)


class Supervision(Table):
    challenge_seconds: Annotated[float, Field(ge=0.05, le=86400)] = Field(30, description="Time between challenges.")


class Binding(Table):
    format: Literal["gamecult.idunn.operator_binding.v2"] | None = Field(
        None, alias="schema", description="Names the format."
    )
    target: v.TargetName | None = Field(None, description="By default the file's name without `.toml`.")
    profiles: v.Set[v.Id] = Field([], description="Groups for `reconcile up profile:NAME`.")
    run: Run | None = None
    source: Source | None = None
    repository: Repository | None = None
    runners: dict[v.Id, Runner] = {}
    route: Route | None = None
    workload: Workload = Workload()
    runtime_identity: RuntimeIdentity = RuntimeIdentity()
    process_write_lease: WriteLease | None = None
    brakes: Brakes = Brakes()
    rollout: Rollout = Rollout()
    deadlines: Deadlines = Deadlines()
    supervision: Supervision = Supervision()
    placement: Placement = Placement()
    external_capabilities: list[ExternalCapability] = []

    @property
    def health_path(self) -> str | None:
        return (self.run and self.run.health_path) or self.workload.health_path

    @property
    def health(self) -> str | None:
        return (self.run and self.run.health) or self.workload.health
