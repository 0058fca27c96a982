"""The pages for those who write notes. The routes change nothing, and use POST only to keep a draft out of URLs."""

from typing import Final
from urllib.parse import parse_qsl

from litestar import get, post

from api.pages import forms
from api.pages.citation import credits_of
from api.pages.site import Context, Html, Site, choice, show
from api.problems import PAGE_OPTION, AnyRequest
from api.routes.parameters import Name
from api.worker.bodies import Body
from api.worker.service import service_of
from ledger.limits import KIB
from projections.queries import runs
from projections.queries.reader import LedgerReader

_FORM_BYTES: Final = 256 * KIB


@get("/my-notes")
async def my_notes_page(request: AnyRequest) -> Html:
    return await show(request, "my_notes.html", lambda _reader, _site: {})


@post("/runs/{digest:str}/check", status_code=200, opt={PAGE_OPTION: False})
async def check(request: AnyRequest, digest: Name) -> forms.Checked:
    """The page's script calls this, so that it needs no copy of the rules."""
    verb, values = await _posted(request)
    run = await service_of(request).read(lambda reader: runs.run_view(reader, digest))
    return forms.check_form(verb, values, run.primary)


@post("/runs/{digest:str}/command", status_code=200)
async def command_page(request: AnyRequest, digest: Name) -> Html:
    """Show the command that files the same note, for a browser that cannot sign."""
    verb, values = await _posted(request)

    def gather(reader: LedgerReader, site: Site) -> Context:
        run = runs.run_view(reader, digest)
        checked = forms.check_form(verb, values, run.primary)
        url = "URL-OF-A-WRITABLE-NODE" if site.read_only else site.url
        return {
            "run": run,
            "verb": verb,
            "values": values,
            "checked": checked,
            "command": forms.command_for(verb, run.digest, values, url=url, log_key=site.log_key),
            "credits": credits_of(reader, {run.digest: run}),
            "status": 422 if checked.errors else 200,
        }

    return await show(request, "command.html", gather)


async def _posted(request: AnyRequest) -> tuple[str, dict[str, str]]:
    with Body(service_of(request).bulk_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=_FORM_BYTES, code="BODY_TOO_LARGE")
    posted = dict(parse_qsl(data.decode(errors="replace")))
    verb = choice("verb", posted.get("verb"), forms.FORMS) or "attest"
    return verb, forms.typed_values(verb, posted)
