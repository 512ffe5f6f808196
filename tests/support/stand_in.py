"""The base of the HTTP servers that stand in for outside services."""

from http.server import ThreadingHTTPServer
from threading import Thread


class StandIn:
    """It listens on a free port of loopback, and answers inside a `with` block."""

    def __init__(self, handler):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), handler)

    def __enter__(self):
        Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
