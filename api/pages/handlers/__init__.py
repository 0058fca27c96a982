"""The page routes."""

from litestar import Router

from api.pages.handlers import cohorts, compare, events, files, forms, home, keys, registry, runs
from api.problems import PAGE_OPTION


def page_router() -> Router:
    handlers = [
        handler
        for module in (home, runs, forms, cohorts, compare, events, keys, registry, files)
        for handler in module.ROUTES
    ]
    return Router("/", route_handlers=handlers, include_in_schema=False, opt={PAGE_OPTION: True})
