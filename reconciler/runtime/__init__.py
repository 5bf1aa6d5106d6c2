"""The app's side: prove that this is the launch the reconciler started, and say how healthy it is.

    app.add_middleware(ASGI)            # FastAPI, Starlette
    app.wsgi_app = WSGI(app.wsgi_app)   # Flask

Everything is answered from local files and memory. Started by hand, the app simply runs.
"""

from reconciler.runtime.launch import LaunchError
from reconciler.runtime.middleware import ASGI, WSGI
from reconciler.runtime.replies import Reply, answer_http, answer_tcp
from reconciler.runtime.signer import Signer, current
from reconciler.wire.challenge import PATH
from reconciler.wire.codec import WireError
from reconciler.wire.presence import Offer

__all__ = [
    "ASGI",
    "PATH",
    "WSGI",
    "LaunchError",
    "Offer",
    "Reply",
    "Signer",
    "WireError",
    "answer_http",
    "answer_tcp",
    "current",
]
