"""Pinned inputs. What does not match its digest is never used."""

import hashlib
import os

import httpx

from reconciler.actuate.releases import trees
from reconciler.actuate.releases.room import Room
from reconciler.errors import Refusal
from reconciler.model.build import Input

MAX_BYTES = 8 << 30


async def fetch(pinned: Input, workspace: str) -> None:
    path, digest = trees.inside(workspace, pinned.destination), hashlib.sha256()
    os.makedirs(os.path.dirname(path), exist_ok=True)
    room = Room(workspace)
    # The digest is of the file as it is published, so it must not be unpacked on the way.
    client = httpx.AsyncClient(
        follow_redirects=True,
        timeout=60,
        headers={"Accept-Encoding": "identity"},
        event_hooks={"request": [_https_only]},
    )
    try:
        async with client, client.stream("GET", pinned.url) as response:
            if not response.is_success:
                raise Refusal(f"the input {pinned.url} was answered with HTTP {response.status_code}")
            with open(path, "wb") as file:
                async for chunk in response.aiter_raw():
                    digest.update(chunk)
                    room.take(len(chunk), f"the input {pinned.url}")
                    file.write(chunk)
                    if file.tell() > MAX_BYTES:
                        raise Refusal(f"the input {pinned.url} is larger than {MAX_BYTES >> 30} GiB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Refusal(f"the input {pinned.url} could not be fetched: {str(error) or type(error).__name__}") from None
    if not os.path.getsize(path):
        raise Refusal(f"the input {pinned.url} is empty")
    if digest.hexdigest() != pinned.sha256:
        raise Refusal(f"the input {pinned.url} has the digest {digest.hexdigest()}, not its pinned `sha256`")


async def _https_only(request: httpx.Request) -> None:
    if request.url.scheme != "https":
        raise Refusal(f"an input was redirected to {request.url}, which is not https")
