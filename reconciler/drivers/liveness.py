"""What a driver can say of a launch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Alive:
    output: str = ""


@dataclass(frozen=True, kw_only=True)
class Dead:
    ending: str
    output: str = ""
    host_restarted: bool = False


@dataclass(frozen=True)
class Unknown:
    why: str


Liveness = Alive | Dead | Unknown
