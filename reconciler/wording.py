"""Numbers and digests, as every output words them."""


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def short(digest: str) -> str:
    """How a release is named, to an operator and on disk."""
    return digest.removeprefix("sha256-")[:12]
