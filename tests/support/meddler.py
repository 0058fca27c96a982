"""A network that delays or lies."""

import httpx


class Meddler(httpx.HTTPTransport):
    """A real connection on which `meddle` may act before a request, or answer it."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def handle_request(self, request):
        return self.meddle(request) or super().handle_request(request)
