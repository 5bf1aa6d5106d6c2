import os

from flask import Flask

from reconciler.runtime import WSGI

app = Flask(__name__)
app.wsgi_app = WSGI(app.wsgi_app)


@app.get("/")
def index():
    return "hello"


@app.get("/pid")
def pid():
    return str(os.getpid())
