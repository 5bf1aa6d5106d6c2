"""What one migration consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

Document = dict[str, Any]
"""Parsed JSON. It has no closer type, as the classes that wrote it are gone."""


class Kind(Enum):
    """The documents that have a version."""

    RECORD = auto()
    """A target's record: a row of the store, or a member of a backup."""
    RECORD_FILE = auto()
    """A record's own file, which holds the record under the key `record`."""
    RECEIPT = auto()
    """A launch's `launch.json`."""


def _unchanged(document: Document) -> Document:
    return document


@dataclass(frozen=True, kw_only=True)
class Step:
    """The changes from one version to the next. Its functions may change the document that they are given."""

    new_tables: tuple[str, ...] = ()
    """Each as `name (columns)`. A command that only reads an older store sees them as empty."""
    statements: tuple[str, ...] = ()
    """Any other SQL. A command that only reads an older store runs it on a copy in memory."""
    record: Callable[[Document], Document] = _unchanged
    receipt: Callable[[Document], Document] = _unchanged

    def upgrade(self, kind: Kind, document: Document) -> Document:
        """Return the document in this step's shape, given the shape before it."""
        match kind:
            case Kind.RECORD:
                return self.record(document)
            case Kind.RECORD_FILE:
                return document | {"record": self.record(document["record"])}
            case Kind.RECEIPT:
                return self.receipt(document)
