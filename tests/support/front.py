"""A real HTTP server on loopback that stands where a proxy or a cache would."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Front(ThreadingHTTPServer):
    """`answer(request)` may give (status, headers, chunks). Otherwise the request goes on to `upstream`."""

    def __init__(self, upstream, answer=lambda request: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.answer, self.url = upstream, answer, f"http://127.0.0.1:{self.server_port}"
        self._http = httpx.Client()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forward(self, request):
        reply = self._http.request(request.command, self.upstream + request.path, content=request.body)
        return reply.status_code, {}, [reply.content]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._http.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.route = self.path.partition("?")[0]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, chunks = self.server.answer(self) or self.server.forward(self)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(chunks)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
