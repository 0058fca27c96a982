"""Serving cohorts, and how runs are found and ordered. On both databases."""

import hashlib
import json

import pytest

from kiledger.client.client import LedgerClient
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.pages import own_cohort, page_of, read

pytestmark = pytest.mark.slow


def cohort_of(served, name):
    """Ingests the parts of a new cohort. Gives a function that adds a run to it."""
    parts, shared = m.serving_parts(name)
    for part in parts:
        served.ingest(part)
    return lambda value=100, **spec: served.ingest(m.serving_run(value, title=f"{name} {value}", **shared | spec))


def listed(served, path, **query):
    """The digests of a list, read two at a time."""
    found, cursor = [], {}
    while True:
        page = served.http.get(path, params={**query, **cursor, "limit": 2}).raise_for_status().json()
        found += [item["digest"] for item in page["items"]]
        if not page["next"]:
            return found
        cursor = {"cursor": page["next"]}


def linked_runs(page):
    return [f"sha256:{link[6:]}" for link in page.values("href") if link.startswith("/runs/")]


def test_the_key_is_null_until_the_model_and_workload_are_in_the_log(served):
    (model, load, setup, stack), shared = m.serving_parts("Late")
    topology = {**shared["topology"], "acceleratorVendor": "nvidia", "interconnect": "NV\0Link"}
    figures = [*m.measured(9, "tokens_s", "mean"), *m.measured(2, "ms", "p99"), *m.measured(3, "ms", "mean")]
    run = served.ingest(m.serving_run(**shared | {"topology": topology, "placement": "split", "measurements": figures}))
    terms = {
        "modelDigest": model.digest,
        "tokenizer": "pieces",
        "workloadDigest": load.digest,
        "protocolKey": "loadgen/1/split/non_streaming/offline",
        "topologyKey": "nvidia/NVIDIA B200/4x2/NV\0Link",
        "qualityPolicy": "exact",
        "metricSetKey": "score·mean,score·p99",
    }
    text = json.dumps(terms, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    served.ingest(load), served.ingest(setup)
    before, route = served.size, f"/v1/serving-cohorts/{key}"
    assert served.http.get(route).json()["code"] == "UNKNOWN_COHORT"
    assert "unknown until the model and workload" in page_of(served, run).text
    served.ingest(model), served.ingest(stack)
    now, then = (served.http.get(f"/v1/runs/{run}", params=at).json() for at in ({}, {"at": before}))
    assert now["serving"] == {"cohortKey": key, "accelerators": 8, "stack": "LateServe 2.0", "dtype": "fp6"}
    assert then["serving"] == {"cohortKey": None, "accelerators": 8, "stack": None, "dtype": "fp6"}
    assert (now["rank"], now["cohort"], now["ineligible"]) == (None, None, ["SERVING_RUN"])
    assert listed(served, route) == [run] and served.http.get(route, params={"at": before}).status_code == 404


def test_a_manifest_of_another_kind_is_no_model(served):
    run = cohort_of(served, "Miscast")(modelDigest=m.PROTOCOL.digest)
    assert served.view(run).serving.cohort_key is None and served.view(served.run()).serving is None


def test_a_cohort_lists_its_standing_valid_runs_best_first(served):
    add = cohort_of(served, "Orchard")
    slow, retracted, best, old, middle = map(add, (800, 9000, 4000, 8000, 1000))
    invalid, elsewhere = add(7000, status="invalid"), add(6000, qualityPolicy="loose")
    before, key = served.size, served.view(best).serving.cohort_key
    served.retract(retracted), served.send(p.RunSuperseded(by=best, reason="newer"), old)
    assert listed(served, f"/v1/serving-cohorts/{key[7:19]}") == [best, middle, slow]
    assert listed(served, f"/v1/serving-cohorts/{key}", at=before) == [retracted, old, best, middle, slow]
    with LedgerClient(served.url) as client:
        assert [each.digest for each in client.serving_cohort(key)] == [best, middle, slow]
    assert set(listed(served, "/v1/runs", q=f"{served.url}/serving-cohorts/{key[7:]}")) == {
        *(slow, retracted, best, old, middle, invalid)
    }
    page = read(served, path := f"/serving-cohorts/{key[7:]}")
    assert linked_runs(page) == [best, middle, slow] and path in page_of(served, slow).values("href")
    assert page.values("width", **{"class": "bar"}) == ["100.0%", "25.0%", "20.0%"]
    assert "1,000 tokens/s 125 tokens/s per accelerator −75.00%" in page.text and "the 3 left out" in page.text
    assert "A's result is −80.00% from B's." in read(served, f"/compare?a={slow}").text
    assert "Not comparable" in read(served, f"/compare?a={slow}&b={elsewhere}").text
    served.retract(elsewhere)
    assert (
        "Every run in this group is"
        in read(served, f"/serving-cohorts/{served.view(elsewhere).serving.cohort_key}").text
    )


def test_a_latency_is_better_lower_whatever_its_unit_or_place(served):
    add, other = cohort_of(served, "Prompt"), m.measured(5, "tokens_s", "mean")
    slow = add(measurements=[*m.measured(900, "ms"), *other])
    odd = add(measurements=[*m.measured(1, "ticks"), *other])
    fast = add(measurements=[*other, *m.measured(0.25, "s")])
    key = served.view(slow).serving.cohort_key
    cohort = served.http.get(f"/v1/serving-cohorts/{key}").json()
    items = [(each["digest"], each["value"], each["unit"]) for each in cohort["items"]]
    assert items == [(fast, 250, "ms"), (slow, 900, "ms"), (odd, 1, "ticks")] and not cohort["higherIsBetter"]
    text = read(served, f"/serving-cohorts/{key}").text
    assert "Lower is better" in text and "per accelerator" not in text
    assert "from B's" not in read(served, f"/compare?a={slow}&b={fast}").text


def test_lists_find_a_run_by_its_stack_and_dtype_and_show_its_accelerators(served):
    run = cohort_of(served, "Quill")(1001)
    assert listed(served, "/v1/runs", q="quillserve") == listed(served, "/v1/runs", q="fp6 quill") == [run]
    text = read(served, "/?q=quillserve").text
    assert "8 × NVIDIA B200 · fp6 · QuillServe 2.0" in text and "125.1 tokens/s per accelerator" in text
    assert "1,001 tokens/s (125.1 tokens/s each)" in kiledger("runs", "quillserve", "--url", served.url).out
    assert "8, 125.1 tokens/s each" in kiledger("show", run, "--url", served.url).out


def test_a_run_is_found_by_its_protocol(served):
    spec = {**m.PROTOCOL.document["spec"], "harness": {"name": "stopwatch"}}
    run = served.run(protocolDigest=served.ingest(m.manifest("BenchmarkProtocol", spec, title="Coldcache timing")))
    assert listed(served, "/v1/runs", q="stopwatch") == listed(served, "/v1/runs", q="coldcache") == [run]


def test_fastest_first_orders_throughputs_and_ends_with_what_does_not_count(served):
    add, kernel = cohort_of(served, "Sorted"), {"title": "Sorted", **own_cohort("sorted")}
    failed, retracted = served.run(1, status="incorrect_numerical", **kernel), served.run(2, **kernel)
    low, high, invalid, middle = add(10), add(30), add(99, status="invalid"), add(20)
    slow, fast = served.run(2000, **kernel), served.run(1000, **kernel)
    served.retract(retracted)
    wanted = [fast, slow, high, middle, low, failed, retracted, invalid]
    assert listed(served, "/v1/runs", q="sorted", sort="fastest") == wanted
    for sort in ("fastest", "value"):
        assert linked_runs(read(served, f"/?q=sorted&sort={sort}")) == wanted
    assert listed(served, "/v1/runs", q="sorted", sort="value")[:2] == [failed, retracted]  # as released


def test_linking_words_need_not_match(served):
    run, joined = served.run(title="KappaNorm"), served.run(title="kappa inplace")
    assert listed(served, "/v1/runs", q="KappaNorm on B200") == [run]
    assert listed(served, "/v1/runs", q="kappa in place") == [joined]
    assert listed(served, "/v1/runs", q="KappaNorm on H100") == listed(served, "/v1/runs", q="using") == []


def test_a_product_from_the_list_is_no_other_product(served):
    products = (served.ingest(m.environment(product=name)) for name in ("Acme Z9", "Acme Z9-SXM"))
    plain, longer = (served.run(environmentDigest=each) for each in products)
    page = read(served, "/?hardware=Acme+Z9")
    assert linked_runs(page) == listed(served, "/v1/runs", product="Acme Z9") == [plain]
    assert "Acme Z9" in page.values("value", selected=None)
    assert listed(served, "/v1/runs", hardware="Acme Z9") == [plain, longer]
    assert set(linked_runs(read(served, "/?hardware=z9"))) == {plain, longer}


def test_compare_takes_what_a_search_takes(served):
    cohort, source = own_cohort("names"), p.Source(slug="arena", external_id="4711")
    first = served.ingest(m.run(1000, title="Lambdanorm one", **cohort), source=source)
    second = served.run(2000, title="Lambdanorm two", **cohort)
    for name in ("submission/4711", "arena/4711", "Lambdanorm one"):
        assert linked_runs(read(served, "/compare", params={"a": name, "b": "lambdanorm two"})) == [first, second]
    page = read(served, f"/compare?a={first[7:]}&b=lambdanorm", 409)
    assert "fits more than one run" in page.text and f"/compare?a={first[7:]}&b={second[7:]}" in page.values("href")
