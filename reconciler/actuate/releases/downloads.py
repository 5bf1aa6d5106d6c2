"""Downloads a recipe's pinned inputs. What does not match its digest is never used."""

import hashlib
import os

import httpx

from reconciler.actuate.releases import containment
from reconciler.actuate.releases.room import Room
from reconciler.errors import Refusal
from reconciler.model.build import Input

MAX_BYTES = 8 << 30
TIMEOUT_SECONDS = 60


async def fetch(pinned: Input, workspace: str) -> None:
    """Put an input at its destination in the workspace, and refuse it unless it has its pinned digest."""
    path = containment.real_path_in(workspace, pinned.destination)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        digest = await _download(pinned.url, path, Room(workspace))
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Refusal(f"the input {pinned.url} could not be fetched: {str(error) or type(error).__name__}") from None
    if not os.path.getsize(path):
        raise Refusal(f"the input {pinned.url} is empty")
    if digest != pinned.sha256:
        raise Refusal(f"the input {pinned.url} has the digest {digest}, not its pinned `sha256`")


async def _download(url: str, path: str, room: Room) -> str:
    """Write a file as it is published, and return its digest. Unpacking it on the way would change that."""
    digest = hashlib.sha256()
    client = httpx.AsyncClient(
        follow_redirects=True,
        timeout=TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
        event_hooks={"request": [_require_https]},
    )
    async with client, client.stream("GET", url) as response:
        if not response.is_success:
            raise Refusal(f"the input {url} was answered with HTTP {response.status_code}")
        with open(path, "wb") as file:
            async for chunk in response.aiter_raw():
                digest.update(chunk)
                room.take(len(chunk), f"the input {url}")
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise Refusal(f"the input {url} is larger than {MAX_BYTES >> 30} GiB")
    return digest.hexdigest()


async def _require_https(request: httpx.Request) -> None:
    if request.url.scheme != "https":
        raise Refusal(f"an input was redirected to {request.url}, which is not https")
