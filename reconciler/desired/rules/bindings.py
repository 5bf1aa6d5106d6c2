"""The rules within one binding."""

import itertools
from collections.abc import Iterator

from reconciler.desired import values
from reconciler.desired.binding import PRESENCE_IDENTITY, Binding, Repository, Runner, Workload
from reconciler.desired.findings import Finding, Key
from reconciler.desired.rules import recipes, routes
from reconciler.wire import contract

RESERVED = {
    *recipes.SUPPLIED_BY_RECONCILER,
    contract.ACTIVATION_KEY_FILE,
    contract.PRESENCE_IDENTITY_FILE,
    "CREDENTIALS_DIRECTORY",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "LISTEN_PID",
    "RECONCILE_LAUNCH",
}
_LAUNCH = {"environment", "secret_files", "argument_bindings", "release_root", "runtime_root", "state_root"}
_OURS = {"health_path", "health", "user", "candidate_bind", "descriptors", "state_contract_sha256"}
_STOP = {"stop_signal", "stop_seconds"}
_SANDBOX = {"unit_prefix", "state_group", "network", "hardening", "memory_mebibytes", "cpu_quota_percent"}
WORKLOAD_KEYS = {
    "process": _LAUNCH | _OURS | _STOP,
    "systemd-transient": _LAUNCH | _OURS | _STOP | _SANDBOX | {"read_only_paths", "read_write_paths", "devices"},
    "host-actuator": _LAUNCH | {"host", "host_trust_anchor_store"},
    "static-release": {"release_root", "current_link", "carry"},
}
HOST_RUNNER_KEYS = {"driver", "affordances", "allowed_programs", "environment", "cache_root"}


def check(binding: Binding) -> Iterator[Finding]:
    yield from _program(binding)
    if binding.route:
        yield from routes.check(binding.route)
    if binding.repository:
        yield from _repository(binding.repository)
    for name, runner in binding.runners.items():
        yield from _runner(("runners", name), runner, remote=binding.workload.driver == "host-actuator")
    yield from _health(binding)
    yield from _environment(binding)
    yield from _driver(binding, binding.workload)
    if binding.workload.driver != "host-actuator":
        yield from _paths(binding, binding.workload)
    offered = [(each.provider_id, *each.identity) for each in binding.external_capabilities]
    yield from recipes.unique(("external_capabilities",), "provider_id", offered)


def affordances(runner: Runner) -> set[str]:
    if runner.affordances is not None:
        return set(runner.affordances)
    extra = {"build-cache": runner.cache_root, "secret-read": runner.secret_files}
    return {"source-read", "artifact-write", *(name for name, used in extra.items() if used)}


def _program(binding: Binding) -> Iterator[Finding]:
    given = [key for key in ("run", "source", "repository") if getattr(binding, key)]
    if not given:
        yield (), "it names no program", "add [run] with a `command`, or [source] or [repository] for a recipe"
    for key in given[1:]:
        yield (key,), f"cannot be combined with [{given[0]}]", "keep one"
    if binding.run is None:
        return
    for_recipes = {("runners",): binding.runners, ("workload", "argument_bindings"): binding.workload.argument_bindings}
    for place in (place for place, value in for_recipes.items() if value):
        yield place, "has no use without a recipe", "remove it"
    for key in sorted(_STOP & binding.run.model_fields_set & binding.workload.model_fields_set):
        yield ("workload", key), "is also set under [run]", "keep one"
    for_state = {
        ("process_write_lease",): binding.process_write_lease,
        ("workload", "state_root"): binding.workload.state_root,
        ("workload", "state_group"): binding.workload.state_group and not binding.workload.read_write_paths,
    }
    for place in (place for place, value in for_state.items() if value and not binding.run.stateful):
        yield place, "has no use on a stateless target", "set `run.stateful`, or remove it"
    if "-c" not in binding.run.command and {"$HOST", "$PORT", "$HOST:$PORT", "0.0.0.0:$PORT"} & set(
        binding.run.command
    ):
        yield ("run", "command"), "has a $ that no shell will expand", "write {host} and {port}"
    if not binding.route and any("{port}" in word or "{host}" in word for word in binding.run.command):
        yield ("run", "command"), "uses {host} or {port}, but a worker has no port", "add [route]"


def _repository(repository: Repository) -> Iterator[Finding]:
    selection = repository.selection or ("pinned-object" if repository.pinned_revision else "ref-head")
    for key, needs in (("pinned_revision", "pinned-object"), ("release_authority_store", "signed-release")):
        if bool(getattr(repository, key)) != (selection == needs):
            yield ("repository", key), f'goes with selection = "{needs}", and only with it', "change one of them"


def _runner(key: Key, runner: Runner, *, remote: bool) -> Iterator[Finding]:
    if runner.driver == "host-native":
        for name in sorted(runner.model_fields_set - HOST_RUNNER_KEYS):
            yield (*key, name), "applies only to a container", 'set driver = "docker", or remove it'
        for name in (name for name in runner.environment if name[0].isdigit() and not remote):
            yield (*key, "environment", name), "starts with a digit, which host-native cannot pass on", "rename it"
    elif remote:
        yield (*key, "driver"), "must be host-native for a host-actuator workload", "change it"
    elif not runner.image:
        yield (*key, "image"), "is missing", "name a pinned image"
    if runner.cache_root and not remote and not values.is_absolute(runner.cache_root):
        yield (*key, "cache_root"), "must be an absolute path without `..`", "write it from /"
    for name, affordance in (("cache_root", "build-cache"), ("secret_files", "secret-read")):
        if bool(getattr(runner, name)) != (affordance in affordances(runner)):
            yield (*key, name), f"goes with the affordance {affordance}, and only with it", "change one of them"


def _health(binding: Binding) -> Iterator[Finding]:
    table, path, connect = "run" if binding.run else "workload", binding.health_path, binding.health
    scheme = binding.route.stable_endpoint.partition(":")[0] if binding.route else None
    if connect and path:
        yield (table, "health"), "cannot be combined with `health_path`", "keep one"
    elif (connect or path) and scheme is None:
        key = "health" if connect else "health_path"
        yield (table, key), "needs a route, as a worker has no port", "add [route], or remove it"
    elif path and scheme in ("udp", "rudp"):
        yield (table, "health_path"), "cannot be asked over UDP", 'use health = "connect"'
    elif scheme == "udp" and not connect:
        yield ("route", "stable_endpoint"), "plain UDP cannot carry a challenge", 'set health = "connect"'


def _environment(binding: Binding) -> Iterator[Finding]:
    run, workload = binding.run, binding.workload
    taken = RESERVED | ({"HOST", "PORT"} if run and binding.route else set())
    taken |= {contract.STATE_DIRECTORY} if run and run.stateful else set()
    tables = {
        ("run", "environment"): run.environment if run else {},
        ("workload", "environment"): workload.environment,
        ("workload", "secret_files"): workload.secret_files,
    }
    seen = set()
    for table, names in tables.items():
        for name in names:
            if name in taken or (name == PRESENCE_IDENTITY and table[1] == "environment"):
                yield (*table, name), "is set by the reconciler", "remove it, and have the app read it"
            elif name in seen:
                yield (*table, name), "is set twice", "keep one"
            elif name[0].isdigit() and workload.driver == "process":
                yield (*table, name), "starts with a digit, which the process driver cannot pass on", "rename it"
            seen.add(name)
    identity = workload.secret_files.get(PRESENCE_IDENTITY)
    for name, path in workload.secret_files.items():
        if path == identity and name != PRESENCE_IDENTITY:
            yield ("workload", "secret_files", name), "is the signing identity's file", "name another"


def _driver(binding: Binding, workload: Workload) -> Iterator[Finding]:
    driver = workload.driver
    for key in sorted(workload.model_fields_set - WORKLOAD_KEYS[driver] - {"driver"}):
        able = next(other for other, keys in WORKLOAD_KEYS.items() if key in keys)
        if (key, workload.network, driver) != ("network", "host-private", "process"):
            yield (
                ("workload", key),
                f"cannot be honoured by the {driver} driver",
                f'use driver = "{able}", or remove it',
            )
    if driver in ("host-actuator", "static-release"):
        for key in ("run", "route", "process_write_lease"):
            if getattr(binding, key):
                yield (key,), f"cannot go with the {driver} driver", "remove it"
    if binding.rollout.strategy == "stop-then-start" and driver != "host-actuator":
        yield ("rollout", "strategy"), "goes only with the host-actuator driver", "remove it"
    if driver == "host-actuator" and binding.placement.nodes != [workload.host]:
        yield ("workload", "host"), "must be the node under [placement]", "make them equal"
    if driver == "host-actuator" and workload.release_root and workload.release_root == workload.runtime_root:
        yield ("workload", "runtime_root"), "is also the `release_root`", "give each its own"
    if workload.network == "none" and binding.route:
        yield ("workload", "network"), "leaves a routed service unreachable", 'use "host-private"'


def _paths(binding: Binding, workload: Workload) -> Iterator[Finding]:
    """What the app can write must not hold what judges it."""
    brakes, lease = binding.brakes, binding.process_write_lease
    roots = _given({("workload", key): getattr(workload, key) for key in ("release_root", "runtime_root")})
    state = _given({("workload", "state_root"): workload.state_root})
    secrets = _given({("workload", "secret_files", name): path for name, path in workload.secret_files.items()})
    for key, path in roots + state + (secrets if workload.driver != "process" else []):
        if not values.is_absolute(path):
            yield key, "must be an absolute path without `..`", "write it from /"
    authority = _given(
        {
            ("brakes", "deployment_store"): brakes.deployment_store,
            ("brakes", "lifecycle_store"): brakes.lifecycle_store,
            ("brakes", "steward", "store"): brakes.steward and brakes.steward.store,
            ("process_write_lease", "record_path"): lease and lease.record_path,
            ("process_write_lease",): lease and f"{lease.record_path}.lock",
        }
    )
    anchor = _given({("runtime_identity", "trust_anchor_store"): binding.runtime_identity.trust_anchor_store})
    others = _given(
        {
            ("route", "config_path"): binding.route and binding.route.config_path,
            ("repository", "release_authority_store"): binding.repository
            and binding.repository.release_authority_store,
        }
    )
    extra = _given({("workload", "read_write_paths", n): path for n, path in enumerate(workload.read_write_paths)})
    link = _given({("workload", "current_link"): workload.current_link})
    carried = _given({("workload", "carry", "source"): workload.carry and workload.carry.source})
    pairs = (
        *itertools.combinations(authority, 2),
        *itertools.product(state + extra, authority + roots + anchor + others),
        *itertools.product(extra, state),
        *itertools.product(link, roots),
        *itertools.product(authority + anchor + carried, roots + link if link else []),
    )
    for (key, path), (other_key, other) in pairs:
        if values.overlap(path, other):
            yield key, f"overlaps `{'.'.join(map(str, other_key))}`", "keep them apart"


def _given(paths: dict[Key, object]) -> list[tuple[Key, str]]:
    return [(key, path) for key, path in paths.items() if isinstance(path, str)]
