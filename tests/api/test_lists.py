"""The feed of changes, the filters and sorts, and what lets another site use the answers."""

import gzip
import json
import threading
from xml.etree import ElementTree

import pytest

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from ledger.events import predicates as p
from projections.views import RunFilter
from tests.support import manifests as m
from tests.support.browser import MARKUP
from tests.support.commands import kiledger
from tests.support.histories import fill

STATE = ("level", "contested", "retracted", "supersededBy")


@pytest.fixture(scope="module")
def filled(served):
    served.runs, served.best, _ = fill(served)
    return served


def every(ledger, path, **query):
    """Two items a page, so that every cursor is used."""
    items, cursor = [], {}
    while True:
        page = ledger.http.get(path, params={"limit": 2, **query, **cursor}).raise_for_status().json()
        items += page["items"]
        if page["next"] is None:
            return items
        cursor = {"cursor": page["next"]}


def states(ledger, at):
    return {
        run["digest"]: {name: (run["evidence"] | run["standing"])[name] for name in STATE}
        | {"failedRerun": "FAILED_RERUN" in run["ineligible"]}
        for run in every(ledger, "/v1/runs", at=at, limit=100)
    }


def test_the_feed_is_the_difference_between_each_size_and_the_next(filled):
    runner = filled.runner("many", "m1")
    for run in [filled.run() for _ in range(3)]:
        filled.rerun(run, runner)
    filled.revoke(runner, 0)  # one event, and more changes than a page holds
    expected, before = [], {}
    for index in range(filled.size):
        after = states(filled, index + 1)
        expected += [(index, run, before.get(run), state) for run, state in after.items() if before.get(run) != state]
        before = after
    feed = every(filled, "/v1/changes")
    assert [(each["index"], each["run"], each["before"], each["after"]) for each in feed] == expected
    cohort, middle = filled.view(filled.best).cohort.id, feed[len(feed) // 2]["index"]
    for query, keeps in (
        ({"since": middle}, lambda each: each["index"] >= middle),
        ({"at": middle}, lambda each: each["index"] < middle),
        ({"run": filled.best[7:17]}, lambda each: each["run"] == filled.best),
        ({"cohort": cohort}, lambda each: getattr(filled.view(each["run"]).cohort, "id", None) == cohort),
        *(
            ({"type": kind}, lambda each, kind=kind: each["type"] == kind)
            for kind in ("key.revoked", "manifest.ingested")
        ),
    ):
        assert every(filled, "/v1/changes", **query) == list(filter(keeps, feed)) != [], query
    assert filled.http.get("/v1/changes", params={"since": filled.size + 1}).status_code == 422


def test_a_consumer_that_keeps_only_since_misses_nothing_while_writes_go_on(filled):
    start = since = filled.size
    writer = threading.Thread(target=lambda: [filled.retract(filled.run()) for _ in range(15)])
    writer.start()
    seen, cursor = [], {}
    while writer.is_alive() or since < filled.size:
        page = filled.http.get("/v1/changes", params={"since": since, "limit": 2, **cursor}).json()
        seen += [each["index"] for each in page["items"]]
        since, cursor = (since, {"cursor": page["next"]}) if page["next"] else (page["size"], {})
    assert seen == list(range(start, start + 30))


def test_the_atom_feed_is_xml_newest_first_and_leaves_out_ingestions(filled):
    title = f"{MARKUP}\x00\uffff"
    filled.retract(run := filled.run(title=title))

    def entries(**query):
        reply = filled.http.get("/changes.atom", params=query)
        assert reply.headers["content-type"].startswith("application/atom+xml")
        return [entry.findtext("{*}title") for entry in ElementTree.fromstring(reply.content).findall("{*}entry")]

    shown = f"{MARKUP}\ufffd\ufffd"
    assert entries()[0] == f"{shown}: retracted" and not any("ingested" in each for each in entries())
    assert entries(run=run, type="manifest.ingested") == [f"{shown}: ingested as reported"]


def test_a_cohorts_history_names_each_event_that_moved_its_ranking(filled):
    own = {"workloadDigest": m.workload(77).digest}
    first, tied = filled.run(500, **own), filled.run(500, observedAt="2026-02-01T00:00:00Z", **own)
    filled.run(None, status="timeout", **own), filled.attest(first)
    slower = filled.run(900, **own)
    filled.rerun(first, filled.runner("tie", "t1"), 500), filled.rerun(slower, filled.runner("tie", "t2"), 900)
    filled.retract(first)
    history = every(filled, f"/v1/cohorts/{filled.view(first).cohort.id}/history")
    assert [(each["type"].partition(".")[2], each["run"], each["after"]["digest"]) for each in history] == [
        ("ingested", first, first),
        ("ingested", tied, tied),
        ("ingested", slower, tied),
        ("completed", first, first),
        ("retracted", first, tied),
    ]
    assert [each["before"] and each["before"]["digest"] for each in history] == [None, first, tied, tied, first]


def test_filters_and_sorts_agree_with_the_plain_list(filled):
    runs = every(filled, "/v1/runs", limit=100)
    for query, keeps in (
        ({"rank": 1}, lambda run: run["rank"] == 1),
        ({"rank": 1, "level": "reported"}, lambda run: (run["rank"], run["evidence"]["level"]) == (1, "reported")),
        ({"contested": True}, lambda run: run["evidence"]["contested"]),
        ({"contested": False}, lambda run: not run["evidence"]["contested"]),
        ({"status": "timeout"}, lambda run: run["identity"]["status"] == "timeout"),
        ({"implementation": m.IMPLEMENTATION.digest[7:17]}, lambda run: run["identity"]["kind"] == "BenchmarkRun"),
    ):
        wanted = list(filter(keeps, runs))
        assert every(filled, "/v1/runs", **query) == wanted != [], query
        cohorts = every(filled, "/v1/cohorts", **query)
        assert [each["id"] for each in cohorts] == list(
            dict.fromkeys(run["cohort"]["id"] for run in wanted if run["cohort"])
        )
        for each in cohorts:
            assert each["leader"] == next(iter(every(filled, f"/v1/cohorts/{each['id']}", limit=100)), None)

    def nanoseconds(run):
        primary = run["primary"] or {"unit": None}
        return (
            primary["value"] * {"ns": 1, "s": 1e9}[primary["unit"]] if primary["unit"] in ("ns", "s") else float("inf")
        )

    by_time = sorted(runs, key=lambda run: run["identity"]["observedAt"])
    for sort, wanted in (("value", sorted(runs, key=nanoseconds)), ("observed", by_time), ("-observed", by_time[::-1])):
        assert every(filled, "/v1/runs", sort=sort) == wanted
    assert any(run["contested"] for run in every(filled, f"/v1/cohorts/{filled.view(filled.best).cohort.id}"))


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/cohorts"])
def test_each_filter_is_a_parameter_with_its_bounds(filled, path):
    described = filled.http.get("/openapi.json").json()["paths"][path]["get"]["parameters"]
    filters = set(RunFilter.__struct_encode_fields__)
    assert {each["name"] for each in described} == filters | {"limit", "cursor", "at"}
    wrong = {"rank": "0", "contested": "perhaps", "level": "best", "sort": "title"}
    for name in filters:
        problem = filled.http.get(path, params={name: wrong.get(name, "a" * 501)}).json()
        assert (problem["code"], problem["where"]) == ("INVALID_PARAMETER", name)


def test_the_client_takes_each_filter(filled):
    with LedgerClient(filled.url) as client:
        unset = dict.fromkeys([*RunFilter.__struct_fields__, "at"])
        assert next(client.runs(**unset, limit=1)).digest == every(filled, "/v1/runs")[0]["digest"]


def test_the_traits_of_each_type_agree_with_what_its_events_did_and_reach_the_pages(filled):
    filled.upgrade("v3")
    filled.void(run := filled.run(), filled.fail(run, filled.runner("faulty", "f1")).request)
    script = filled.http.get("/static/any/event_types.js").text
    served = json.loads(script.removeprefix("export const TYPES = ").removesuffix(";\n"))
    assert served == {trait.name: list(p.types_with(trait)) for trait in p.Trait}
    runs = {run["digest"] for run in every(filled, "/v1/runs", limit=1000)}
    for event in every(filled, "/v1/events", limit=1000):
        if not event["type"].startswith("manifest."):  # a manifest may or may not be a run
            assert (event["subject"] in runs) == (event["type"] in served["ABOUT_RUN"]), event["type"]
    changed = {each["type"] for each in every(filled, "/v1/changes", limit=1000) if each["before"]}
    assert changed == set(served["CHANGES_RESULT"]) and not changed & set(served["COMMUNITY"])


def test_events_by_type_signer_and_subject_and_any_key_that_has_signed(filled):
    author = PrivateKey.generate()
    assert filled.http.get(f"/v1/keys/{author.id}").status_code == 404
    filled.attest(filled.best, author)
    assert filled.http.get(f"/v1/keys/{author.id[7:17]}").json()["id"] == author.id
    events = every(filled, "/v1/events", limit=1000)
    queries = {((name, each[name]),) for each in events for name in ("type", "signer", "subject")}
    for query in (*queries, (("type", "key.revoked"), ("signer", filled.admin.id))):
        wanted = [each for each in events if all(each[name] == value for name, value in query)]
        assert every(filled, "/v1/events", **dict(query), limit=7) == wanted
    assert filled.http.get("/v1/events", params={"type": "note"}).status_code == 422


def test_words_join_and_split_and_whatever_is_pasted_finds_its_run(filled):
    row_id, spec = (
        "01a0352a-1111-7222-8333-444455556666",
        m.implementation(licensing={"declared": "MIT"}).document["spec"],
    )
    kernel = m.manifest("ImplementationRevision", spec, title="Speedy", authors=[{"name": "Grace Fictional"}])
    shape = m.manifest("WorkloadCase", m.workload(5).document["spec"], title="Tall and thin")
    run = m.run(
        title="rms_norm then layer norm, FusedGelu, batch_norm2d, softplus",
        implementationDigest=kernel.digest,
        workloadDigest=shape.digest,
    )
    run = filled.ingest(run, source=p.Source(slug="board", external_id="7003", upstream_id=row_id))
    filled.ingest(kernel), filled.ingest(shape)
    for words in (
        "RMSNorm",
        "BatchNorm",
        "the Soft Plus",
        "external idsubmission/7003",
        "layernorm",
        "gelu",
        "fusedgelu",
        "speedy grace",
        "tall",
        row_id,
        "Run 01a0352a · KernelIndex",
        "submission/7003",
        f"{run[:30]}…",
        f"{filled.url}/runs/{run[7:]}?at=3#cite",
        f"{filled.url}/v1/runs/{run}/history",
    ):
        assert [each["digest"] for each in every(filled, "/v1/runs", q=words)] == [run], words
        if words.startswith(("0", "Run", "s", "http")) and " grace" not in words:
            assert kiledger("show", words, "--url", filled.url, "--json").json["digest"] == run


def test_any_origin_may_read_errors_and_preflights_included(filled):
    origin = {"Origin": "https://example.invalid"}
    asking = origin | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
    replies = [
        *(filled.http.get(path, headers=origin) for path in ("/v1/ledger", f"/v1/runs/{filled.best}", "/v1/absent")),
        filled.http.post("/v1/events", content=b"{", headers=origin),
        preflight := filled.http.options("/v1/events", headers=asking),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 404, 400, 204]
    for reply in replies:
        assert (
            reply.headers["access-control-allow-origin"] == "*"
            and "access-control-allow-credentials" not in reply.headers
        )
    assert "Content-Type" in preflight.headers["access-control-allow-headers"]
    assert "access-control-allow-origin" not in filled.http.get("/metrics", headers=origin).headers


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/runs/{}", "/v1/export", "/v1/runs/{}/dossier"])
def test_reads_are_compressed_on_request_and_revalidated(filled, path):
    path = path.format(filled.best)
    plain = filled.http.get(path, headers={"Accept-Encoding": "identity"})
    with filled.http.stream("GET", path, headers={"Accept-Encoding": "gzip"}) as packed:
        assert (
            len(gzip.decompress(b"".join(packed.iter_raw()))) == len(plain.content) > int(packed.num_bytes_downloaded)
        )
    assert "content-encoding" not in plain.headers and "Accept-Encoding" in plain.headers["vary"]
    if not path.endswith("dossier"):  # whose cover tells the time
        known = {"If-None-Match": f'"other", {packed.headers["etag"]}'}
        again = filled.http.get(path, headers=known)
        assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", plain.headers["etag"])
        filled.attest(filled.best)
        assert filled.http.get(path, headers=known).status_code == 200
