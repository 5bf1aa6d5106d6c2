"""What is wrong with a file. A rule gives a `Finding`, and the `Document` makes it a `Problem` by finding its line."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from reconciler import wording
from reconciler.errors import Refusal

Key = tuple[str | int, ...]
"""The path to a value: `("steps", 0, "id")` is `steps[0].id`."""
WHOLE_FILE: Key = ()


class Finding(NamedTuple):
    """A mistake at a key. It never repeats the value, which may be a secret."""

    key: Key
    cause: str
    fix: str


class InvalidValue(ValueError):
    """Raised by the validator of one value, which does not know its key."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


class ProblemReport(TypedDict):
    """A `Problem` as `--json` prints it."""

    file: str
    line: int
    key: str
    cause: str
    fix: str
    message: str


@dataclass(frozen=True, order=True)
class Problem:
    """A mistake at a line of a file."""

    file: str
    line: int
    key: str
    cause: str
    fix: str

    @property
    def message(self) -> str:
        advice = f"{self.cause}; {self.fix}"
        return f"{self.key}: {advice}" if self.key else advice

    def as_json(self) -> ProblemReport:
        return {
            "file": wording.encodable(self.file),
            "line": self.line,
            "key": self.key,
            "cause": self.cause,
            "fix": self.fix,
            "message": wording.encodable(self.message),
        }

    def __str__(self) -> str:
        return f"{wording.one_line(self.file)}:{self.line}: {wording.printable(self.message)}"


class RejectedFile(Refusal):
    """A file cannot be used. It carries all the problems that were found, in the order of their lines."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: (problem.file, problem.line)))
        super().__init__("\n".join(map(str, self.problems)))


def dotted(key: Key) -> str:
    """Write a key as messages do, as in `steps[0].id`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return wording.one_line("".join(parts).lstrip("."))
