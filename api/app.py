"""Builds the web application from its routes, its pages and one worker's `Service`."""

from importlib.metadata import version

from litestar import Litestar, Router
from litestar.datastructures import State
from litestar.exceptions import NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin

from api.edge import Edge
from api.openapi import get_openapi
from api.pages.handlers import page_router
from api.problems import answer_problem
from api.routes import artifacts, changes, events, health, registry, runs, seals, tree
from api.settings import Settings
from api.worker.service import Service

_DESCRIPTION = (
    "Every fact is a signed event in an append-only Merkle log. Evidence levels and ranks are derived from that "
    "log alone. Community notes never raise a level; only a controlled rerun does."
)


def create_app(settings: Settings) -> Edge:
    service = Service(settings)
    sections = {
        "Events": events,
        "Runs": runs,
        "Artifacts": artifacts,
        "Changes": changes,
        "Seals": seals,
        "Registry": registry,
        "Tree": tree,
        "Health": health,
    }
    app = Litestar(
        [
            *(Router("/", route_handlers=module.ROUTES, tags=[tag]) for tag, module in sections.items()),
            get_openapi,
            page_router(),
        ],
        state=State({"service": service}),
        lifespan=[service.running],
        exception_handlers={Exception: answer_problem},
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="KernelIndex Ledger",
            version=version("kernelindex-ledger"),
            description=_DESCRIPTION,
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
            # Litestar's own copy lacks the raw bodies, so it is not served.
            openapi_router=Router("/schema", route_handlers=[], include_in_schema=False, guards=[_hidden]),
        ),
    )
    return Edge(app, log_requests=settings.log_requests)


def _hidden(*_: object) -> None:
    raise NotFoundException
