"""What is kept of Odin's signed reports, so that an old one cannot be replayed. Only its strategy reads this."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OdinSequence:
    """The number of a report that was accepted. One with a lower number is a replay."""

    signer: str
    sequence: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class OdinSequences:
    by_launch: dict[str, OdinSequence] = field(default_factory=dict)
    """The newest for each live launch, as Odin's reports on two launches interleave."""
    highest: OdinSequence | None = None
    """The highest of all, which a new launch's reports must exceed."""
