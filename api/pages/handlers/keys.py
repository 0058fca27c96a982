"""The list of keys, and the page of one key."""

import msgspec
from litestar import get
from litestar.params import FromQuery

from api.pages.handlers.events import describe_events
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Name
from projections.queries import lookups
from projections.queries.reader import LedgerReader, cards_of
from projections.rows import VouchRow


@get("/keys")
async def keys_page(request: AnyRequest, banned: FromQuery[bool] = False, cursor: Cursor = None, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        keys = lookups.key_page(reader, PAGE_ITEMS, cursor, banned=banned)
        revocations = lookups.revocations(reader, [key.id for key in keys.items])
        return {"keys": keys, "banned": banned, "revocations": revocations, "ledger": lookups.ledger(reader)}

    return await show(request, "keys.html", gather, at)


@get("/keys/{id:str}")
async def key_page(request: AnyRequest, id: Name, cursor: Cursor = None, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        key = lookups.key(reader, id)
        # Admins and maintainers also ingest, and thousands of ingestions would bury their other acts.
        if has_acts := key.role in ("admin", "maintainer"):
            signed = lookups.act_page(reader, id, PAGE_ITEMS, cursor)
        else:
            signed = lookups.event_page(reader, PAGE_ITEMS, cursor, signer=key.id)
        revocations = lookups.revocations(reader, [key.id])[key.id]
        changes = {row.log_index: lookups.run_changes(reader, row.log_index) for row in revocations}
        return {
            **describe_events(reader, signed.items),
            "key": key,
            "has_acts": has_acts,
            "next": signed.next,
            "grant": next(iter(lookups.events_at(reader, [key.granted_at] if key.granted_at else [])), None),
            "vouches": _vouches(reader, key.id),
            "revocations": revocations,
            "changes": changes,
            "changed_runs": cards_of(reader, {each.run for found in changes.values() for each in found[:PAGE_ITEMS]}),
        }

    return await show(request, "key.html", gather, at)


def _vouches(reader: LedgerReader, key_id: str) -> list[Context]:
    """Every vouch for a key, newest first, with who made it. A key's view has only the one in force."""
    rows = reader.state.rows(VouchRow)[key_id][::-1]
    leaves = reader.log.leaves([row.log_index for row in rows])
    return [
        {
            "name": msgspec.json.decode(row.name_json),
            "url": row.url,
            "event": leaves[row.log_index],
            "role": reader.role_at(leaves[row.log_index].signer, row.log_index),
        }
        for row in rows
    ]
