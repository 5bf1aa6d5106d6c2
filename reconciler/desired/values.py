"""The kinds of value that bindings and recipes are made of.

Whatever reaches an nginx configuration, a unit or a path has passed through one of these.
"""

import ipaddress
import os
import re
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema

from reconciler.desired.findings import Invalid
from reconciler.model.target import Address

T = TypeVar("T")
DEFAULT_PORTS = {"http": 80, "https": 443}
ID = r"[a-z0-9_.:-]{1,96}"
ABSOLUTE = r"(?!.*/\.\.(/|$))/.*"
RELATIVE = r"(?!\.?(/|$))(?!(.*/)?\.\.(/|$)).+"
PROGRAM = r"[^/\\\s]+"
ID_FIX = "use 1 to 96 of the ASCII characters a-z, 0-9 and - _ . :"


@dataclass(frozen=True)
class Pattern:
    """Enforced with a message of its own, and stated in the JSON Schema."""

    pattern: str
    check: AfterValidator

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return self.check.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"pattern": f"^(?:{self.pattern})$"}


def matching(pattern: str, cause: str, fix: str) -> Pattern:
    return Pattern(pattern, rule(re.compile(pattern).fullmatch, cause, fix))


def split_endpoint(endpoint: str) -> tuple[str, Address]:
    found = re.fullmatch(r"(\w+)://(\[[0-9a-f:.]+\]|[^/:\[]+)(?::([0-9]{1,5}))?/?", endpoint.strip().lower())
    if not found or found[1] not in ("http", "https", "tcp", "udp", "rudp"):
        raise Invalid(
            "is not an endpoint", 'write http, https, tcp, udp or rudp with no path, as in "http://127.0.0.1:8080"'
        )
    port = int(found[3]) if found[3] else DEFAULT_PORTS.get(found[1], 0)
    if not 0 < port < 65536:
        raise Invalid("needs a port from 1 to 65535", f'write it as in "{found[1]}://{found[2]}:8080"')
    return found[1], Address(_ip(found[2].strip("[]")), port)


def _ip(host: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.replace("%", "?")))
    except ValueError:
        raise Invalid(
            "must name the IP address to listen on", "use 0.0.0.0 for all, and put host names in `route.hosts`"
        ) from None


def _loopback(host: str) -> str:
    if not ipaddress.ip_address(_ip(host)).is_loopback:
        raise Invalid("must be a loopback address", "use 127.0.0.1")
    return _ip(host)


def _endpoint(endpoint: str) -> str:
    scheme, address = split_endpoint(endpoint)
    return f"{scheme}://{address}"


def _text(value: str) -> str:
    if not value.strip():
        raise Invalid("is blank", "give it a value")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", value):
        raise Invalid("holds a control character", "remove the tab or line break")
    if len(value.encode()) > 4096:
        raise Invalid("is longer than 4096 bytes", "shorten it")
    return value


def _host_name(name: str) -> str:
    name = name.strip().lower().removesuffix(".")
    if "*" in name:
        raise Invalid("wildcard host names are not supported", "list each name")
    if len(name) > 250 or not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}(\.[a-z0-9][a-z0-9-]{0,62})*", name):
        raise Invalid("is not a host name", "write it without scheme or port, and accented names in xn-- form")
    return name


def _beside_file(path: str, info: ValidationInfo) -> str:
    return os.path.normpath(os.path.join((info.context or {})["directory"], os.path.expanduser(path)))


def is_absolute(path: str) -> bool:
    return bool(re.fullmatch(ABSOLUTE, path))


def is_program(name: str) -> bool:
    return bool(re.fullmatch(PROGRAM, name))


def _normal(path: str) -> str:
    return os.path.normpath(path)


def _origin(origin: str, info: ValidationInfo) -> str:
    if origin.startswith("https://"):
        return origin
    if origin.startswith("file:///"):
        origin = _text(urllib.parse.unquote(origin.removeprefix("file://")))
    if ":" in origin.partition("/")[0]:
        raise Invalid("is not an origin that can be fetched", "use an https:// address, a file:// one or a path")
    return _beside_file(origin, info)


def overlap(one: str, other: str) -> bool:
    """Whether the paths are equal, or one lies under the other."""
    one, other = (os.path.normpath(path).rstrip("/") + "/" for path in (one, other))
    return one.startswith(other) or other.startswith(one)


def _signal_name(name: Any) -> Any:
    return name.strip().upper().removeprefix("SIG") if isinstance(name, str) else name


def _as_set(items: list[T]) -> list[T]:
    return sorted(set(items), key=str)


def _not_a_shell_line(value: Any) -> Any:
    if isinstance(value, str):
        raise Invalid("must be a list, as no shell is involved", 'write it as ["python3", "app.py"]')
    return value


def rule(holds: Callable[[Any], object], cause: str, fix: str) -> AfterValidator:
    def check(value: T) -> T:
        if not holds(value):
            raise Invalid(cause, fix)
        return value

    return AfterValidator(check)


Set = Annotated[list[T], AfterValidator(_as_set)]
Id = Annotated[str, matching(ID, "is not a valid name", ID_FIX)]
TargetName = Annotated[Id, rule(lambda name: name not in (".", ".."), "is not a valid name", "use letters")]
Text = Annotated[str, AfterValidator(_text)]
Value = Annotated[str, matching(r"[^\0]*", "holds a NUL character", "remove it")]
EnvName = Annotated[str, matching(r"[A-Z0-9_]{1,128}", "is not a variable name", "use A-Z, 0-9 and _")]
AnyEnvName = Annotated[str, matching(r"[A-Za-z0-9_]{1,128}", "is not a variable name", "use letters, digits and _")]
Argv = Annotated[
    list[Value],
    BeforeValidator(_not_a_shell_line),
    rule(lambda argv: argv and argv[0].strip(), "names no program", 'write it as ["python3", "app.py"]'),
]
UserName = Annotated[str, matching(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}[$]?", "is not a user name", "name a login")]
AbsolutePath = Annotated[Text, matching(ABSOLUTE, "must be an absolute path without `..`", "write it from /")]
LocalPath = Annotated[Text, AfterValidator(_beside_file)]
Endpoint = Annotated[str, AfterValidator(_endpoint)]
Loopback = Annotated[str, AfterValidator(_loopback)]
HostName = Annotated[str, AfterValidator(_host_name)]
UrlPath = Annotated[
    str, matching(r"/[!-~]{0,1023}", "is not a URL path", "start it with /, and percent-encode spaces and accents")
]
Digest = Annotated[str, matching(r"sha256-[0-9a-f]{64}", "is not a digest", "write sha256- and 64 hex digits")]
Port = Annotated[int, Field(ge=1, le=65535)]
Count = Annotated[int, Field(ge=1, lt=2**32)]
Seconds = Annotated[float, Field(gt=0, le=86400)]
StopSignal = Annotated[Literal["TERM", "INT", "QUIT", "HUP", "USR1", "USR2", "WINCH"], BeforeValidator(_signal_name)]
UInt = Annotated[int, Field(ge=0, lt=2**32)]
Program = Annotated[Text, matching(PROGRAM, "is not a program's name", "write it without a directory")]
RelativePath = Annotated[
    Text,
    matching(
        RELATIVE, "must be a relative path that stays inside", "write it without a leading / or ./, and without .."
    ),
    AfterValidator(_normal),
]
Leaf = Annotated[RelativePath, rule(lambda path: "/" not in path, "must be a single name", "remove the directory")]
CommitId = Annotated[
    str,
    matching(
        r"[0-9a-f]{40}|[0-9a-f]{64}", "is not a commit id", "write all 40 lowercase hex digits, or 64 for SHA-256"
    ),
]
Sha256 = Annotated[str, matching(r"[0-9a-f]{64}", "is not a SHA-256", "write 64 lowercase hex digits")]
Origin = Annotated[Text, AfterValidator(_origin)]
WorkingDirectory = Annotated[
    Text,
    matching(r"(?!/)(?!(.*/)?\.\.(/|$)).+", "must stay inside the workspace", "write it without a leading / or .."),
    AfterValidator(_normal),
]
