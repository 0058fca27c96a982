"""An empty Litestar route on the same server as the ledger. Takes `serve --port N`, as `kiledger` does."""

import sys

from litestar import Litestar, get

from api.server import run_granian


@get("/healthz")
async def empty() -> dict[str, str]:
    return {}


def load() -> Litestar:
    return Litestar([empty])


if __name__ == "__main__":
    run_granian(load, address="127.0.0.1", port=int(sys.argv[3]), workers=1)
