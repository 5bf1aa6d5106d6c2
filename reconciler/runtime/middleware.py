"""ASGI and WSGI middleware: answer the challenge path, and keep requests from an app that lacks its lease.

Both report `active` once the app has started, unless `manual_health` leaves that to the app.
"""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from reconciler.runtime import replies
from reconciler.runtime.signer import Signer, current
from reconciler.wire import challenge

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_TRY_AGAIN_LATER = 1013
"""The code with which a WebSocket is closed while the app lacks its lease."""


class WSGI:
    """Wraps a WSGI app. The app counts as started once it is wrapped."""

    def __init__(
        self,
        app: Callable[..., Iterable[bytes]],
        *,
        manual_health: bool = False,
        signer: Signer | None = None,
    ) -> None:
        self.app = app
        self.signer = signer or current()
        if not manual_health:
            self.signer.started()

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        if environ.get("PATH_INFO") == challenge.PATH:
            method, length = environ["REQUEST_METHOD"], environ.get("CONTENT_LENGTH")
            reply = replies.answer_http(self.signer, method, length, environ["wsgi.input"])
        elif self.signer.holds_lease:
            return self.app(environ, start_response)
        else:
            reply = replies.NO_LEASE
        start_response(f"{reply.status} {reply.reason}", list(reply.headers))
        return [reply.body]


class ASGI:
    """Wraps an ASGI app. The app counts as started when its lifespan says so, or else at its first request."""

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        *,
        manual_health: bool = False,
        signer: Signer | None = None,
    ) -> None:
        self.app = app
        self.signer = signer or current()
        self._manual_health = manual_health
        self._starting = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
            return
        self._note_started()
        is_http = scope["type"] == "http"
        if is_http and _is_challenge(scope):
            await _send(await self._answer(scope, receive), send)
        elif self.signer.holds_lease:
            await self.app(scope, receive, send)
        elif is_http:
            await _send(replies.NO_LEASE, send)
        else:
            await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})

    async def _lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        """Pass the lifespan through, and notice when the app's start-up has ended."""
        failed = False

        async def watch(message: Message) -> None:
            nonlocal failed
            if message["type"] == "lifespan.startup.failed":
                failed = True
            elif message["type"] == "lifespan.startup.complete":
                self._starting = False
                self._note_started()
            await send(message)

        self._starting = True
        try:
            await self.app(scope, receive, watch)
        finally:
            # An app with no lifespan, such as Django, just raises. Its first request then marks the start.
            self._starting = failed

    def _note_started(self) -> None:
        if not (self._starting or self._manual_health):
            self.signer.started()

    async def _answer(self, scope: Message, receive: Receive) -> replies.Reply:
        """Read a request for the challenge path, and return its reply."""
        declared = dict(scope["headers"]).get(b"content-length", b"").decode("latin-1")
        length = replies.body_length(self.signer, scope["method"], declared)
        if isinstance(length, replies.Reply):
            return length
        body, more = bytearray(), True
        while more and len(body) <= length:
            message = await receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
        return replies.answer_body(self.signer, bytes(body))


def _is_challenge(scope: Message) -> bool:
    """Whether a request is for the challenge path. Servers differ on whether `path` includes the app's root."""
    path: str = scope["path"]
    return challenge.PATH in (path, path.removeprefix(scope.get("root_path", "")))


async def _send(reply: replies.Reply, send: Send) -> None:
    headers = [(name.encode(), value.encode()) for name, value in reply.headers]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
