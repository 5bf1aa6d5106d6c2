"""A recipe and a binding for each of Idunn's drivers, with every key written, and a way to vary them."""

import copy

import tomli_w

from reconciler.desired import apply_recipe, to_target
from reconciler.desired.document import Document

BUNDLE, BIND = "GAMECULT_IDUNN_RUNTIME_BUNDLE", "GAMECULT_IDUNN_CANDIDATE_BIND"
LEASE, MEMBER = "GAMECULT_IDUNN_PROCESS_WRITE_LEASE", "GAMECULT_IDUNN_MEMBER_BIND"
IDENTITY, CREDENTIAL = "GAMECULT_RUNTIME_PRESENCE_IDENTITY", "GAMECULT_IDUNN_ACTIVATION_CREDENTIAL"
IMAGE = "registry.example/rust@sha256:" + "c" * 64
COMMIT = "b" * 40


def edit(document, changes):
    """Keys are paths, such as "steps.0.id". None deletes, and an index past the end appends."""
    document = copy.deepcopy(document)
    for path, value in changes.items():
        *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
        table = document
        for part in parents:
            table = table[part] if isinstance(table, list) else table.setdefault(part, {})
        if value is None:
            del table[last]
        elif last == len(table):
            table.append(copy.deepcopy(value))
        else:
            table[last] = copy.deepcopy(value)
    return document


def document(name, values):
    return Document.decode(name, tomli_w.dumps(values).encode())


def load(binding, recipe):
    return apply_recipe.complete(
        to_target.load(document("/ops/b.toml", binding)), document("/app/r.toml", recipe), COMMIT
    )


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(values if isinstance(values, str) else tomli_w.dumps(values))


def contract(name, **more):
    return {"capability": name, "schema": f"{name}.v1", "compatibility": "v1", **more}


SLOT = {
    "id": "book",
    "relative_path": "data/book.cc",
    "kind": "cultcache-file",
    "schema": "ledger.book.v1",
    "writer": "process-bound-single-writer",
    "recovery": "preserve",
    "startup": "create-or-open-after-write-lease",
}
REQUIRED = [BUNDLE, BIND, LEASE, "REGION", "API_KEY"]
MIGRATION = {"executable_artifact": "daemon", "from_generations": ["ledger-1"], "to_generation": "ledger-2"}
RECIPE = {
    "schema": "gamecult.idunn.target_declaration.v1",
    "target": "ledger",
    "source_stamp_environment": "COMMIT",
    "required_gitlinks": ["vendor/lib"],
    "steps": [
        {
            "id": "build",
            "phase": "build",
            "runner": "rust",
            "argv": ["cargo", "build"],
            "working_directory": "./crates//daemon",
            "required_environment": ["PROFILE", "TOKEN"],
        }
    ],
    "external_inputs": [
        {"id": "rates", "url": "https://files.example/r", "sha256": "a" * 64, "runner": "rust", "destination": "in/r"}
    ],
    "artifacts": [
        {
            "id": "daemon",
            "source_kind": "runner-output",
            "runner": "rust",
            "source": "out/daemon",
            "destination": "ledgerd",
            "expected_sha256": "d" * 64,
            "executable": True,
        },
        {"id": "tools", "source_kind": "worktree-tree", "source": "t", "destination": "t", "executable_members": ["a"]},
    ],
    "service": {
        "executable_artifact": "daemon",
        "required_adjacent_artifacts": ["tools"],
        "arguments": [
            {"kind": "literal", "value": "--at={port}"},
            {"kind": "binding", "name": "mode"},
            {"kind": "binding", "name": "state_root"},
        ],
        "transport": "http",
        "route_required": True,
        "health": {"contract": "ledger.health.v1"},
        "required_environment": REQUIRED,
        "optional_environment": ["DEBUG"],
    },
    "state": {"schema_generation": "ledger-2", "slots": [SLOT]},
    "provides": [contract("ledger.book", capacity=3)],
    "dependencies": [contract("sql", kind="external-operator-binding", minimum_capacity=2, startup="before-start")],
    "conflicts": [{"capability": "old.ledger", "reason": "two books"}],
}
BINDING = {
    "schema": "gamecult.idunn.operator_binding.v2",
    "target": "ledger",
    "profiles": ["money", "all", "money"],
    "repository": {
        "origin": "https://git.example/bank/ledger.git",
        "admitted_ref": "refs/heads/live",
        "minimum_revision": "a" * 40,
        "selection": "pinned-object",
        "pinned_revision": COMMIT,
        "checkout": "/srv/source/ledger",
        "recipe_path": "deployment/idunn/recipe.toml",
        "gitlinks": {"vendor/lib": {"origin": "https://git.example/bank/lib.git"}},
    },
    "runners": {
        "rust": {
            "driver": "docker",
            "affordances": ["source-read", "artifact-write", "build-cache", "secret-read"],
            "allowed_programs": ["cargo"],
            "environment": {"PROFILE": "release", "UNASKED": "x"},
            "cache_root": "/srv/cache/ledger",
            "secret_files": {"TOKEN": "/etc/ledger/token"},
            "image": IMAGE,
            "user": "1500:1600",
            "network_profile": "bridge",
            "memory_mebibytes": 900,
            "cpu_quota_percent": 250,
            "pids_limit": 77,
            "tmpfs_mebibytes": 33,
        }
    },
    "workload": {
        "driver": "systemd-transient",
        "environment": {"REGION": "north"},
        "secret_files": {IDENTITY: "/etc/ledger/identity.cc", "API_KEY": "/etc/ledger/key"},
        "argument_bindings": {"state_root": "/var/lib/ledger", "mode": "strict"},
        "unit_prefix": "idunn-ledger",
        "release_root": "/srv/ledger/releases",
        "runtime_root": "/run/ledger",
        "state_root": "/var/lib/ledger",
        "state_group": "ledger",
        "network": "host-private",
        "hardening": "strict",
        "memory_mebibytes": 300,
        "cpu_quota_percent": 50,
        "read_only_paths": ["/opt/rates"],
        "read_write_paths": ["/var/spool/ledger"],
        "devices": ["/dev/hwrng"],
    },
    "runtime_identity": {
        "runtime_id": "ledger-one",
        "expected_signer_identity_id": "signer",
        "trust_anchor_store": "/etc/ledger/anchor.cc",
    },
    "route": {
        "driver": "nginx-stream-tcp",
        "route_id": "ledger-route",
        "stable_endpoint": "http://127.0.0.1:8800",
        "private_host": "127.0.0.1",
        "private_port_start": 9000,
        "private_port_end": 9009,
        "config_path": "/etc/nginx/streams/ledger.conf",
        "reload_unit": "nginx.service",
    },
    "process_write_lease": {"record_path": "/etc/leases/ledger.cc"},
    "brakes": {
        "deployment_store": "/etc/brakes/deploy.cc",
        "lifecycle_store": "/etc/brakes/life.cc",
        "steward": {"user": "steward", "store": "/etc/brakes/steward.cc"},
    },
    "rollout": {"strategy": "candidate-then-promote", "drain_seconds": 0, "retain_releases": 2},
    "deadlines": {"fencing_seconds": 7, "awaiting_ready_seconds": 86400},
    "placement": {"desired_replicas": 1, "nodes": ["one", "one"]},
    "external_capabilities": [
        contract("sql", provider_id="z-db", capacity=2, endpoint="db-z:5432"),
        contract("sql", provider_id="m-db", capacity=9, endpoint="db-m:5432"),
        contract("sql", provider_id="a-db", endpoint="too-small:5432"),
    ],
}

REMOTE_RECIPE = edit(
    RECIPE,
    {
        "external_inputs": None,
        "steps.0.required_environment": None,
        "service.route_required": False,
        "service.required_environment": [BUNDLE, IDENTITY, CREDENTIAL],
        "state.slots.0": SLOT | {"writer": "none", "startup": "open-at-start"},
    },
)
REMOTE = edit(
    BINDING,
    {
        "route": None,
        "process_write_lease": None,
        "rollout.strategy": "stop-then-start",
        "runners.rust": {
            "driver": "host-native",
            "affordances": ["source-read", "artifact-write", "build-cache"],
            "allowed_programs": ["cargo"],
            "cache_root": "C:\\cache",
        },
        "workload": {
            "driver": "host-actuator",
            "host": "one",
            "host_trust_anchor_store": "/etc/hosts/one.cc",
            "release_root": "C:\\releases",
            "runtime_root": "C:\\runtime",
            "state_root": "C:\\state",
            "secret_files": {IDENTITY: "C:\\identity.cc"},
            "argument_bindings": {"state_root": "C:\\state", "mode": "strict"},
        },
    },
)
STATIC_RECIPE = edit(
    RECIPE,
    dict.fromkeys(["service", "state", "provides", "dependencies", "conflicts"]) | {"static_release.artifact": "tools"},
)
STATIC = edit(
    BINDING,
    {
        "route": None,
        "process_write_lease": None,
        "workload": {
            "driver": "static-release",
            "release_root": "/srv/site/releases",
            "current_link": "/srv/site/current",
            "carry": {"source": "/etc/site/config.json", "destination": "config.json"},
        },
    },
)
MEMBER_TABLE = {"stable_endpoint": "tcp://127.0.0.1:8801", "private_port_start": 9100}
SIGNED_RELEASE = {
    "repository.selection": "signed-release",
    "repository.pinned_revision": None,
    "repository.release_authority_store": "/etc/authority.cc",
}
