"""The live audit notices any stored lie that reaches an answer, on every read route."""

import re
from contextlib import closing, contextmanager

import httpx
import pytest
import sqlalchemy as sa

from kiledger.client.client import LedgerClient
from kiledger.watch.expectations import ROUTES
from kiledger.watch.live_audit import Comparison
from kiledger.watch.reference import reference_copy
from ledger.errors import Unavailable
from ledger.events import predicates as p
from projections.store import tables as t
from tests.support import manifests as m
from tests.support.desk import Desk
from tests.support.histories import fill, fill_serving, fill_v2, fill_v3
from tests.support.meddler import Meddler
from tests.support.nodes import wait_until
from tests.support.servers import Server

pytestmark = pytest.mark.slow

# The routes that are not in `ROUTES`, and why.
NOT_QUESTIONS = {
    "GET /v1/export": "is what the audit replays",
    "GET /checkpoint": "the export must extend it",
    "GET /v1/hashes": "is compared hash by hash",
    "GET /tile/{path}": "is compared byte by byte",
    "GET /changes.atom": "is the newest of /v1/changes, put into words",
    "GET /v1/seals": "are held to the replay",
    "GET /v1/runs/{digest}/certificate": "verifies only if its line is under its seal",
    "GET /v1/witnessed": "needs a witness policy, which mirror and monitor take",
    "POST /v1/seals/{size}/signatures": "is a write",
    "POST /v1/events": "is a write",
    "POST /v1/events/batch": "is a write",
    "GET /v1/artifacts/{digest}": "is checked against its digest by whoever reads it",
    "PUT /v1/artifacts/{digest}": "is a write",
    "POST /v1/artifact-lookups": "tells the audit which artifacts are missing",
    "GET /v1/runs/{digest}/artifacts": "is a list of links, and `rerun check` takes its digests from the signed result",
    "GET /v1/rerun-plan": "is advice, which no level or rank depends on",
    "GET /healthz": "says nothing of the log",
    "GET /readyz": "says nothing of the log",
    "GET /metrics": "is for the operator",
}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("live") / "data") as desk:
        desk.runs, desk.best, _ = fill(desk)
        desk.ingester = desk.grant("ingester")
        desk.report(desk.best)
        approver, _ = fill_v2(desk, desk.best)
        desk.runs += fill_serving(desk)
        protocol = m.manifest("BenchmarkProtocol", {**m.PROTOCOL.document["spec"], "harness": {"name": "other"}})
        sibling = m.run(protocolDigest=desk.ingest(protocol))
        desk.runs.append(desk.ingest(sibling, source=p.Source(slug="board", external_id="8")))
        fill_v3(desk, desk.best, approver)
        with (
            Server(desk.home.folder, None, "--rate-limits", "off", "--seal-every", "0") as server,
            LedgerClient(server.url, patience_s=2) as desk.client,
            reference_copy(desk.client) as desk.copy,
        ):
            desk.url = server.url
            wait_until(lambda: list(desk.client.seals()))
            desk.comparison = Comparison(desk.client, desk.copy, exhaustive=True)
            assert list(desk.comparison.mismatches()) == []
            yield desk


@contextmanager
def edited(live, *statements):
    before = live.dump()
    live.sql(*statements)
    try:
        assert live.dump() != before, statements
        yield
    finally:
        with live.node.database.write() as session:
            for table in t.TABLES.values():
                session.execute(sa.delete(table))
                session.insert(table, before[table.name])


def change_of(column):
    """Statements that give the column another value in every row, and not the same way in all."""
    name, kind, update = column.name, column.type.python_type, f"UPDATE {column.table.name} SET {column.name} = "
    if column.primary_key:  # a number moves in two steps, so that no two keys meet on the way
        return [f"{update} -{name} - 1", f"{update} -{name}"] if kind is int else [f"{update} 'x' || {name}"]
    number = f"(coalesce({name}, 0) * 2 + 1) * (log_index % 2 * 2 - 1)"
    return [update + {bool: f"NOT {name}", int: number, float: number, str: "'x' || (9999 - log_index)"}[kind]]


def notices(live):
    try:
        with closing(live.comparison.mismatches()) as found:
            return next(found, None) is not None
    except Unavailable as failure:  # the audit does not pass, though it cannot blame a server that only fails
        return failure.code == "INTERNAL_ERROR"


def every_answer(live):
    """From the server's own list of routes, with every name in the log, and by none of the audit's choices."""
    rows = live.dump()
    names = {
        "runs": live.runs,
        "events": range(live.size),
        "serving-cohorts": [run.serving.cohort_key for run in live.client.runs(q="fable")],
        **{table: sorted({row[1] for row in rows[table]}) for table in ("manifests", "keys", "cohorts")},
    }
    answers = {}
    with httpx.Client(base_url=live.url) as http:
        for route, methods in http.get("/openapi.json").json()["paths"].items():
            if not route.startswith("/v1/") or "get" not in methods or f"GET {route}" in NOT_QUESTIONS:
                continue
            takes_at = any(each["name"] == "at" for each in methods["get"].get("parameters", ()))
            for name in names[route.split("/")[2]] if "{" in route else [""]:
                for query in [{}, *({"at": at} for at in range(4, live.size, 12) if takes_at)]:
                    reply = http.get(re.sub(r"\{\w+\}", str(name), route), params=query)
                    answers[str(reply.url)] = re.sub(r'"cover":.*?"events"', "", reply.text)  # a cover tells the time
        answers["held"] = http.post("/v1/manifest-lookups", json={"digests": names["manifests"]}).text
    return answers


def test_a_change_to_any_column_is_noticed_or_reaches_no_answer(live):
    unnoticed = []
    for table in t.TABLES.values():
        for column in table.columns:
            with edited(live, *change_of(column)):
                if not notices(live):
                    unnoticed.append(column)
    print("reach no answer:", *unnoticed)
    honest = every_answer(live)
    with edited(live, *(statement for column in unnoticed for statement in change_of(column))):
        assert every_answer(live) == honest, list(map(str, unnoticed))


PAST = "EXISTS (SELECT 1 FROM history later WHERE later.run = history.run AND later.log_index > history.log_index)"
LIES = {
    "an ingester made an admin": ("UPDATE keys SET role = 'admin' WHERE role = 'ingester'", "KEY_DIFFERS"),
    "a revocation dropped": ("DELETE FROM keys WHERE revoked_at IS NOT NULL AND role = 'runner'", "KEY_DIFFERS"),
    "a stranger's revocation dropped": ("DELETE FROM keys WHERE role IS NULL", "KEY_DIFFERS"),
    "every report deleted": ("DELETE FROM reports", "REPORTS_DIFFER"),
    "contested cleared in the past": (f"UPDATE history SET contested = 0 WHERE {PAST}", "LEVEL_DIFFERS"),
    "no attestations": ("DELETE FROM history WHERE type = 'attestation.filed'", "HISTORY_DIFFERS"),
    "a word that finds nothing": ("DELETE FROM terms WHERE term = 'board'", "SEARCH_DIFFERS"),
    "another dtype": ("UPDATE parts SET fact_json = '\"fp4\"' WHERE stack IS NOT NULL", "RUN_DIFFERS"),
    "a serving rival hidden": (
        "UPDATE servings SET peers = 'x' WHERE log_index = (SELECT max(log_index) FROM servings)",
        "RANKING_DIFFERS",
    ),
    "an admin's voiding blamed on the runner": ("UPDATE reruns SET voided_singly = 0", "RERUNS_DIFFER"),
    "acts hidden": ("DELETE FROM acts", "KEY_DIFFERS"),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_stored_lie_is_named(live, lie):
    statement, code = LIES[lie]
    live.comparison.questions.sort(key=lambda each: (ROUTES[each.route].code != code, not each.is_newer_than_1_1))
    with edited(live, statement), closing(live.comparison.mismatches()) as found:
        assert any(each.code == code for each in found)


def meddled(live, suffix, change):
    """The mismatches of a server whose database is sound, and whose answers on some paths are changed."""

    def meddle(request):
        if re.search(suffix + "$", request.url.path):
            reply = live.client.http.request("GET", request.url.path, **request.url.params).json()
            change(reply)
            return httpx.Response(200, json=reply)
        return None

    with (
        LedgerClient(live.url, transport=Meddler(meddle)) as client,
        closing(Comparison(client, live.copy).mismatches()) as found,
    ):
        return next(found, None)


def hide_notes(page):
    page["items"] = [each for each in page["items"] if each["about"] != "note"]


def expire_early(page):
    for rerun in page["items"]:
        rerun["state"] = rerun["state"].replace("open", "expired")


@pytest.mark.parametrize(
    ("suffix", "change", "code"),
    [
        ("/attestations", lambda page: page["items"].clear(), "HISTORY_DIFFERS"),
        ("/v1/ledger", lambda view: view.update(size=view["size"] + 1), "LEDGER_DIFFERS"),
        ("/v1/events", lambda page: page["items"][-1].update(payload=None), "EVENT_DIFFERS"),
        ("/v1/events/sha256:.{64}", lambda event: event["receipt"].update(index=0), "EVENT_DIFFERS"),
        ("/v1/manifests/.*", lambda manifest: manifest["metadata"].update(more="x"), "MANIFEST_DIFFERS"),
        ("/v1/runs", lambda page: page["items"].append({"digest": m.fake_digest(1)}), "RUN_INVENTED"),
        ("/v1/runs", lambda page: page["items"][0].pop("rank"), "RANK_DIFFERS"),
        ("/v1/runs", lambda page: page.update(items=7), "RUN_DIFFERS"),
        ("/v1/serving-cohorts/sha256:.*", lambda page: page["items"].reverse(), "RANKING_DIFFERS"),
        ("/v1/changes", hide_notes, "CHANGES_DIFFER"),
        ("/v1/totals", lambda totals: totals.update(standing=totals["levels"]), "TOTALS_DIFFER"),
        ("/v1/reruns", expire_early, "RERUNS_DIFFER"),
        ("/dossier", lambda dossier: dossier["events"].pop(), "DOSSIER_DIFFERS"),
    ],
)
def test_a_lie_that_no_row_holds_is_named(live, suffix, change, code):
    assert meddled(live, suffix, change).code == code


def test_every_route_is_compared_or_excused_and_every_filter_is_asked(live):
    paths = httpx.get(f"{live.url}/openapi.json").json()["paths"]
    operations = {(method.upper(), path): each for path, methods in paths.items() for method, each in methods.items()}
    others = {f"{method} {path}" for method, path in operations if path not in ROUTES or path == "/v1/events"}
    assert others - {"GET /v1/events"} == set(NOT_QUESTIONS)
    for route, known in ROUTES.items():
        operation = operations.get(("GET", route)) or operations["POST", route]
        offered = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"}
        asked = [question for question in live.comparison.questions if question.route == route]
        assert asked, route
        assert offered - {"at", "limit", "cursor", "witnessed"} == {name for each in asked for name in each.filters} - {
            "at"
        }, route
        assert ("at" in offered and "scope" not in offered, "cursor" in offered) == (known.takes_at, known.paged), route
