from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

from reconciler.runtime import ASGI, WSGI

settings.configure(
    ROOT_URLCONF=__name__,
    WSGI_APPLICATION=f"{__name__}.wsgi",
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
)
urlpatterns = [path("", lambda request: HttpResponse("hello"))]
wsgi = WSGI(get_wsgi_application())
asgi = ASGI(get_asgi_application())

if __name__ == "__main__":
    execute_from_command_line()
