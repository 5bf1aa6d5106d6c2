"""The optional `settings.toml` in the home."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from reconciler.desired import values as v
from reconciler.desired.document import Document, Table
from reconciler.model.target import Address


def _range(value: Any) -> Any:
    ends = value.split("-") if isinstance(value, str) else []
    return [int(end) for end in ends] if ends and all(end.strip().isdecimal() for end in ends) else value


PortRange = Annotated[
    list[v.Port],
    BeforeValidator(_range),
    v.rule(lambda ends: len(ends) == 2 and ends[0] < ends[1], "is not a range", "write it as [24000, 26999]"),
]


def _listen(value: Any) -> Any:
    bare = str(value).removeprefix(":")
    return v.split_endpoint(
        f"http://127.0.0.1:{bare}" if bare.isdecimal() else f"http://{bare.removeprefix('http://')}"
    )[1]


Listen = Annotated[Address, PlainValidator(_listen, json_schema_input_type=str | int)]
Webhook = Annotated[v.Text, v.matching(r"https?://[^\s/]+\S*", "is not a web address", "start it with https://")]


class Odin(Table):
    topology: v.LocalPath | None = Field(None, description="`topology.cc` in Odin's state directory.")
    anchor: v.LocalPath | None = Field(None, description="Odin's public trust anchor.")
    projection: v.LocalPath | None = Field(None, description="The file to publish for Odin to read.")


class Settings(Table):
    nginx: v.LocalPath | None = Field(None, description="The nginx program. By default found on `PATH`.")
    private_ports: PortRange = Field([24000, 26999], description="First and last port for launches.")
    builds: v.Count = Field(2, description="How many recipes are built at once.")
    log_mebibytes: v.Count = Field(50, description="The newest output kept for each target, and for each gateway.")
    container_engine: v.Text | None = Field(None, description="By default `docker` if it works, or else `podman`.")
    listen: Listen | None = Field(None, description="`PORT` or `IP:PORT` for the status page and metrics.")
    webhook: Webhook | None = Field(None, description="Gets a POST when an incident opens, and when it closes.")
    odin: Odin = Odin()

    @property
    def ports(self) -> range:
        return range(self.private_ports[0], self.private_ports[1] + 1)


def read(file: str) -> Settings:
    return Document.read(file).parse(Settings) if os.path.exists(file) else Settings()
