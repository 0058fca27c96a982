"""Reuse of Litestar applications, for processes that start the service hundreds of times.

Litestar takes 0.2 s to analyse the routes, which is most of what a command on a data folder costs. The routes are the
same for every ledger, so an application that has shut down is kept, and the next service runs in it.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final
from unittest.mock import patch

from litestar import Litestar
from litestar.datastructures import State

import api.app
from api.settings import Settings
from projections.node.folder import DataFolder

_idle: Final[list[Litestar]] = []


def reuse_apps() -> None:
    """From now on, `create_app` takes an idle application if there is one. Each call still makes a new service."""
    patch.object(api.app, "Litestar", _idle_or_new).start()


def build_idle_app() -> None:
    """Build one application ahead of time, without opening a ledger."""
    with patch.object(api.app, "Service"):
        _idle.append(api.app.create_app(Settings(DataFolder(None))).app)


def _idle_or_new(*arguments: Any, state: State, lifespan: list[Any], **options: Any) -> Litestar:
    try:
        app = _idle.pop()
    except IndexError:
        app = Litestar(*arguments, lifespan=[_run_then_keep], **options)
    app.state = state
    app.state["lifespan"] = lifespan
    return app


@asynccontextmanager
async def _run_then_keep(app: Litestar) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for manager in app.state["lifespan"]:
            await stack.enter_async_context(manager(app))
        yield
    _idle.append(app)
