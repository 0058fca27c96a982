"""The page routes. Every handler in the modules that `page_router` lists is served."""

from litestar import Router
from litestar.handlers import HTTPRouteHandler

from api.pages import assets
from api.pages.handlers import cohorts, compare, events, forms, home, keys, registry, runs
from api.problems import PAGE_OPTION


def page_router() -> Router:
    modules = (home, runs, forms, cohorts, compare, events, keys, registry, assets)
    handlers = [each for module in modules for each in vars(module).values() if isinstance(each, HTTPRouteHandler)]
    return Router("/", route_handlers=handlers, include_in_schema=False, opt={PAGE_OPTION: True})
