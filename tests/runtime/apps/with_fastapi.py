from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from reconciler.runtime import ASGI

app = FastAPI()
app.add_middleware(ASGI)


@app.get("/", response_class=PlainTextResponse)
def index():
    return "hello"
