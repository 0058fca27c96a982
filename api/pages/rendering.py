"""Renders the templates, and defines the headers that stop users' text from running as code."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import jinja2
from litestar import Response

from api.pages import formats
from api.pages.assets import NOTHING_ELSE, asset_path
from api.pages.forms import FORMS
from api.public_url import under_prefix
from ledger.durations import show_quantity
from ledger.manifests.serving_comparison import show_per_accelerator
from projections.changes import describe_change
from projections.doubts import describe_same_output
from projections.explaining import BLOCKS, CAUSES, describe_correction
from projections.planning import describe_why
from projections.replications import ISOLATIONS, REFEREES, describe_differences, describe_environment
from projections.rules.evidence import LEVELS
from projections.wire import Problem

PAGE_HEADERS: Final = {
    "Content-Security-Policy": f"{NOTHING_ELSE}; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    # A redaction can change even a page that shows the past.
    "Cache-Control": "no-cache",
}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    asset=asset_path, FORMS=FORMS, LEVELS=LEVELS, CAUSES=CAUSES, BLOCKS=BLOCKS, ISOLATIONS=ISOLATIONS, REFEREES=REFEREES
)
_templates.filters.update(
    bare=formats.bare,
    counted=formats.count,
    differences=describe_differences,
    environment=describe_environment,
    failure=formats.failure,
    measure=formats.measure,
    changed=describe_change,
    corrected=describe_correction,
    fingerprint=formats.fingerprint,
    minute=formats.minute,
    per_accelerator=show_per_accelerator,
    percent=formats.percent,
    pretty_json=formats.pretty_json,
    quantity=show_quantity,
    quoted=shlex.quote,
    same_output=describe_same_output,
    shortened=formats.shortened,
    signed_percent=formats.signed_percent,
    why=describe_why,
    words=formats.words,
)


def render(template: str, context: Mapping[str, Any]) -> str:
    return formats.without_deceptive(_templates.get_template(template).render(context))


def html_page(template: str, context: Mapping[str, Any], *, prefix: str, status: int) -> Response[str]:
    html = under_prefix(render(template, context), prefix)
    return Response(html, status_code=status, media_type="text/html", headers={**PAGE_HEADERS})


def error_page(found: Problem, headers: Mapping[str, str], *, prefix: str) -> Response[str]:
    """This page reads nothing from the database, which may be what failed."""
    page = html_page("error.html", {"problem": found, "site": None}, prefix=prefix, status=found.status)
    page.headers.update(headers)
    return page
