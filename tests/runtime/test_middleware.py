"""When the middleware reports `active`, and what it does with bad requests."""

import asyncio
import contextlib
import socket

import fastapi
import flask
import pytest

from reconciler import runtime
from reconciler.wire import challenge


async def call(app, scope, *messages):
    """Run one ASGI connection and return what was sent."""
    incoming, sent = list(messages), []

    async def receive():
        return incoming.pop(0)

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    return sent


async def post(app, request, root=""):
    """Send a challenge in two pieces."""
    headers = [(b"content-length", b"%d" % len(request))]
    scope = {
        "type": "http",
        "method": "POST",
        "path": root + runtime.PATH,
        "root_path": root,
        "headers": headers,
    }
    _, body = await call(app, scope, {"body": request[:9], "more_body": True}, {"body": request[9:]})
    return body["body"]


def states_around_start_up(signer, work=lambda: None, **options):
    """The state during start-up, though a challenge came, and the state once start-up is over."""
    seen = []

    @contextlib.asynccontextmanager
    async def lifespan(_):
        await post(app, challenge.request("web", "early"))
        seen.append(signer.state)
        work()
        yield

    app = runtime.ASGI(fastapi.FastAPI(lifespan=lifespan), signer=signer, **options)
    with contextlib.suppress(ZeroDivisionError):
        asyncio.run(call(app, {"type": "lifespan"}, {"type": "lifespan.startup"}, {"type": "lifespan.shutdown"}))
    seen.append(signer.state)
    asyncio.run(post(app, challenge.request("web", "late")))
    assert signer.state == seen[-1]
    return seen


def test_an_asgi_app_is_active_only_after_its_start_up(web):
    assert states_around_start_up(web.signer()) == ["warming", "active"]


def test_an_asgi_app_whose_start_up_failed_is_never_active(web):
    assert states_around_start_up(web.signer(), lambda: 1 / 0) == ["warming", "warming"]


def test_the_apps_own_report_wins_over_the_middleware(web):
    signer = web.signer()
    assert states_around_start_up(signer, lambda: signer.report("degraded")) == ["warming", "degraded"]


def test_manual_health_leaves_the_report_to_the_app(web):
    assert states_around_start_up(web.signer(), manual_health=True) == ["warming", "warming"]
    app = flask.Flask(__name__)
    assert runtime.WSGI(app, signer=web.signer(), manual_health=True).signer.state == "warming"
    assert runtime.WSGI(app, signer=web.signer()).signer.state == "active"


@pytest.mark.parametrize("root", ["", "/api", "/cult"])
def test_a_challenge_in_pieces_is_answered_under_any_root_path(web, root):
    app = runtime.ASGI(fastapi.FastAPI(), signer=web.signer())
    assert web.prove(lambda request: asyncio.run(post(app, request, root))).state == "active"


def test_a_websocket_is_turned_away_without_the_lease(stateful):
    app = runtime.ASGI(fastapi.FastAPI(), signer=stateful.signer())
    sent = asyncio.run(call(app, {"type": "websocket", "path": "/"}))
    assert sent == [{"type": "websocket.close", "code": 1013}]


@pytest.mark.parametrize(
    "command",
    ["-m uvicorn --port {port} with_fastapi:app", "-m flask --app with_flask run --port {port}"],
    ids=["asgi", "wsgi"],
)
def test_bad_challenges_are_refused_and_the_app_carries_on(web, command):
    def status_without_body(header):
        with socket.create_connection(("127.0.0.1", web.port), 60) as peer, peer.makefile("rb") as stream:
            peer.sendall(f"POST {runtime.PATH} HTTP/1.1\r\nHost: web\r\n{header}\r\n".encode())
            return int(stream.readline().split()[1])

    with web.serve(command):
        assert web.fetch(runtime.PATH)[0] == 405
        assert status_without_body("") == 411
        assert status_without_body(f"Content-Length: {challenge.MAX_BODY + 1}\r\n") == 413
        assert web.fetch(runtime.PATH, "POST", b"\xc1")[0] == 400
        status, body = web.fetch(runtime.PATH, "POST", challenge.request("api", "nonce"))
        assert status == 400 and b"recordKeys ['api'], not ['web']" in body
        assert web.prove().state == "active"
