"""What the value in a record's slot may be: the rules to annotate it with, and the types that many records share."""

import itertools
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from reconciler.wire import codec

MAX_LIST_ENTRIES = 256

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Rule(NamedTuple):
    """What a slot's value must be, beyond its Python type."""

    wants: str
    """For the message: it follows "must be"."""
    holds: Callable[[Any], object]


class Ints(NamedTuple):
    """Marks bytes that travel as an array of integers. With `or_bin`, MessagePack's bin is read as well."""

    or_bin: bool = False


def matching(pattern: str, wants: str) -> Rule:
    return Rule(wants, re.compile(pattern).fullmatch)


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda value: value in choices)


def sized(size: int) -> Rule:
    return Rule(f"{size} bytes", lambda data: len(data) == size)


def text(max_bytes: int) -> Rule:
    """Return the rule for a string that is safe to print, and of a bounded length."""

    def holds(value: str) -> bool:
        # The search comes before the encoding, which would fail on a surrogate.
        return len(value) <= max_bytes and not _CONTROL_CHARACTER.search(value) and len(value.encode()) <= max_bytes

    return Rule(f"at most {max_bytes} bytes with no control character", holds)


def ascending(key: Callable[[Any], Any], by: str) -> Rule:
    """Return the rule for a list whose entries' keys rise strictly. `by` names the key in the message."""

    def holds(entries: tuple[object, ...]) -> bool:
        if len(entries) > MAX_LIST_ENTRIES:
            return False
        return all(earlier < later for earlier, later in itertools.pairwise(map(key, entries)))

    return Rule(f"at most {MAX_LIST_ENTRIES} entries, sorted by {by}, without duplicates", holds)


_TRIMMED = Rule("non-empty, with no white space around it", lambda value: value and value == value.strip())

Id = Annotated[str, text(256), _TRIMMED]
Endpoint = Annotated[str, text(2048), _TRIMMED]
Digest = Annotated[str, matching("sha256-[0-9a-f]{64}", "'sha256-' and 64 lowercase hex digits")]
Time = Annotated[str, Rule("an RFC 3339 time", codec.RFC_3339.fullmatch)]
Capacity = Annotated[int, Rule("from 1 to 2^32 - 1", lambda value: 0 < value < 2**32)]
Positive = Annotated[int, Rule("from 1 to 2^64 - 1", lambda value: 0 < value < 2**64)]
Millis = Positive
Algorithm = Annotated[str, one_of("ed25519")]
Signature = Annotated[bytes, sized(64)]
