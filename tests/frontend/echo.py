"""An application that reports what it was sent, and a gunicorn to run it on an inherited socket."""

import json
import os
import sys
import time
import zlib
from urllib.parse import unquote

from gunicorn.app.base import BaseApplication

from mms.core.errors import Error
from mms.frontend import worker
from mms.frontend.http import wsgi
from mms.ipc.messages import Response
from mms.settings.server import Settings

REPORTED = ("HTTP_", "CONTENT_", "RAW_URI", "PATH_INFO", "QUERY_STRING", "REQUEST_METHOD", "SERVER_PROTOCOL")
counts = {"closed": 0, "sleeping": 0}


class Stream:
    def __init__(self, kind):
        self.kind = kind

    def __iter__(self):
        yield from (b"one", b"", b"two")
        if self.kind == "broken":
            raise Error("the model\ndied")
        while self.kind == "endless":
            yield bytes(100_000)

    def close(self):
        counts["closed"] += 1


def wsgi_application(environ, start_response):
    def answer(status, value, *headers):
        body = json.dumps(value).encode()
        start_response(status, [("Content-Length", str(len(body))), *headers])
        return [body]

    query = unquote(environ["QUERY_STRING"])
    match environ["PATH_INFO"]:
        case "/state":
            return answer("200 OK", {"pid": os.getpid(), **counts})
        case "/unread":
            return answer("413 Too Large", "unread")
        case "/header":
            return answer("200 OK", "", tuple(query.split("=")))
        case "/stream":
            start_response("200 OK", [])
            return Stream(query)
        case "/sleep":
            counts["sleeping"] += 1
            time.sleep(float(query))
    try:
        if request := environ.get(wsgi.REQUEST):
            body = request.read_body(2**30)
        else:
            body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH", -1)))
    except Error as error:
        return answer(f"{error.status} Refused", {"error": error.message})
    seen = {key: value for key, value in environ.items() if key.startswith(REPORTED)}
    seen.pop("HTTP_X_REQUEST_ID", None)  # Our worker makes one up, and the stock one does not.
    return answer("200 OK", {**seen, "size": len(body), "crc": zlib.crc32(body)})


class Application:
    def tick(self):
        pass

    def answer(self, request):
        if request.path == "/stream":
            return Response(Stream(request.query))
        return wsgi.call(wsgi_application, request)


class Gunicorn(BaseApplication):
    def load_config(self):
        given = json.loads(sys.argv[1])
        settings = Settings(client_timeout=given.pop("client_timeout", 15))
        for name, value in {**worker.options(given.get("workers", 1), settings), **given}.items():
            self.cfg.set(name, value)

    def load(self):
        return Application() if self.cfg.worker_class is worker.Worker else wsgi_application


if __name__ == "__main__":
    Gunicorn().run()
