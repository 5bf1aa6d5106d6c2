"""What one step of a rollout comes to."""

from dataclasses import dataclass

from reconciler.model.codes import Cause, WaitCode


@dataclass(frozen=True)
class Done:
    """The phase has all that it needs, and the next may begin."""


@dataclass(frozen=True)
class Progressed:
    """The step changed the record, and the next round looks at the phase again."""


@dataclass(frozen=True)
class Waiting:
    """The step has asked for what it needs, and has to wait."""

    code: WaitCode
    what: str
    """Completes "waiting for"."""


class Failed(Cause):
    """The rollout cannot succeed, and is aborted for this cause."""


Outcome = Done | Progressed | Waiting | Failed
