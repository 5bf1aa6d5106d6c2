"""Comparing paths as text. Nothing here looks at the disk, so resolve symlinks first where they matter."""


def is_within(path: str, directory: str) -> bool:
    """Whether `path` is `directory`, or lies below it. Only whole names count: `/srv/app2` is not within `/srv/app`."""
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def is_below(path: str, directory: str) -> bool:
    """Whether `path` is within `directory`, without being the directory itself."""
    return path != directory and is_within(path, directory)
