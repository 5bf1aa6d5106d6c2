"""The optional `settings.toml` in the home."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from reconciler.desired import values as v
from reconciler.desired.document import Document, Table


def _range(value: Any) -> Any:
    ends = value.split("-") if isinstance(value, str) else []
    return [int(end) for end in ends] if ends and all(end.strip().isdecimal() for end in ends) else value


PortRange = Annotated[
    list[v.Port],
    BeforeValidator(_range),
    v.rule(lambda ends: len(ends) == 2 and ends[0] < ends[1], "is not a range", "write it as [24000, 26999]"),
]


class Settings(Table):
    nginx: v.LocalPath | None = Field(None, description="The nginx program. By default found on `PATH`.")
    private_ports: PortRange = Field([24000, 26999], description="First and last port for launches.")
    builds: v.Count = Field(2, description="How many recipes are built at once.")
    container_engine: v.Text | None = Field(None, description="By default `docker` if it works, or else `podman`.")

    @property
    def ports(self) -> range:
        return range(self.private_ports[0], self.private_ports[1] + 1)


def read(file: str) -> Settings:
    return Document.read(file).parse(Settings) if os.path.exists(file) else Settings()
