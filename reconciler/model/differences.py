"""How two versions of a target differ in what the app is given. Values are secret, so only names are told."""

from reconciler.model.target import Target


def variables(one: Target, other: Target) -> list[str]:
    first, second = one.environment | one.secret_files, other.environment | other.secret_files
    return sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))
