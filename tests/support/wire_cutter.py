"""A TCP proxy on loopback that can cut one connection, or act, at a chosen moment."""

import select
import socket
import threading
from contextlib import suppress


class WireCutter:
    def __init__(self, port):
        self.upstream = port
        self.cuts = 0
        self._armed = self._pending = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, marker, *, delivered):
        """Cut when a client next sends `marker`: before the server gets it, or as the server answers."""
        self._armed = marker, delivered

    def act_at(self, marker, action):
        """Call `action` when a client next sends `marker`, before the server gets it."""
        self._pending = marker, action

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        swallow_reply = False
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.upstream)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                if not data or (source is server and swallow_reply):
                    return
                if source is client and self._pending and self._pending[0] in data:
                    action, self._pending = self._pending[1], None
                    action()
                if source is client and self._armed and self._armed[0] in data:
                    swallow_reply, self._armed, self.cuts = self._armed[1], None, self.cuts + 1
                    if not swallow_reply:
                        return
                (server if source is client else client).sendall(data)
