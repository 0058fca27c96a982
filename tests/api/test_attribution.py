"""No credit on a page changes unseen, and nothing that was taken back still leads."""

import pytest

from api.pages.site import PAGE_ITEMS
from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.pages import own_cohort, page_of, read

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _under_v2(served):
    served.upgrade()


def top_of(page):
    return page.text.partition("Primary measurement")[0]


def test_a_corrected_implementation_has_a_banner_a_timeline_entry_and_a_permalink_warning(served):
    code = served.ingest(m.implementation(callable={"language": "cuda"}))
    run = served.run(implementationDigest=code)
    size, correction = served.size, served.correct(code, authors=[{"name": "Someone Else"}])
    page = page_of(served, run)
    assert "changed its implementation's authors, and none" in top_of(page)
    assert f"in event {correction.index}: misnamed" in top_of(page)
    entry = 'Its implementation was corrected · misnamed authors nothing → [{"name": "Someone Else"}] admin key'
    assert entry in page.text.partition("1 correction of what it names")[2].partition("Starts as")[0]
    then = page_of(served, run, f"?at={size}").text
    assert "Since then: its implementation's authors corrected." in then and "Someone Else" not in then
    note, key = p.AttestationFiled(kind="reproduced", body="Same."), PrivateKey.generate()
    served.append(*(served.sign(note, run, key) for _ in range(PAGE_ITEMS)))
    newest, _, older = page_of(served, run).text.partition("Older events that affect")
    assert entry in older and entry not in newest
    assert entry in page_of(served, run, f"?events={correction.index + 1}").text


def test_many_corrections_do_not_bury_an_earlier_one(served):
    code = served.ingest(m.implementation(callable={"language": "hip"}))
    run, authors = served.run(implementationDigest=code), [{"name": "Someone Else"}]
    same = p.ManifestCorrected(metadata={"name": "fictional", "authors": authors}, reason="again")
    served.append(*(served.sign(same, code) for _ in range(30)))
    page = page_of(served, run)
    assert "its implementation's authors" in top_of(page) and "30 corrections of what it names" in page.text


@pytest.mark.parametrize(
    ("native", "title", "facts"),
    [
        ({"source": "sol-execbench", "benchmark": "b"}, "Mir · rope", ["implementationMir projectMir"]),
        (
            {"source": "kernelbench", "benchmark": "level1/file"},
            "Matmul · eager · host",
            ["implementationeager", "workloadMatmul", "All results for Matmul"],
        ),
    ],
)
def test_a_corrected_title_changes_no_fact_that_was_cut_from_the_title(served, native, title, facts):
    run = served.run(title=title, sourceNative={**native, "externalId": "1"}, **own_cohort(title))
    served.correct(run, title="Other · words · here")
    text = page_of(served, run).text
    assert "changed its title, and" in text and [fact for fact in facts if fact not in text] == []


def test_a_correction_is_announced_as_what_it_is_and_a_permalink_names_every_change(served):
    run, newer = served.run(**own_cohort("every")), served.run()
    size = served.size
    served.correct(run, title="A fictional run", description="More words.")
    assert "changed its description, and none" in top_of(page_of(served, run))
    served.correct(run, title="Renamed", description="More words.")
    served.retract(run), served.send(p.RunSuperseded(by=newer, reason="newer"), run)
    said = f"retracted; superseded by {newer}; no longer ranked; its description and title corrected."
    assert f"Since then: {said}" in page_of(served, run, f"?at={size}").text
    size = served.size
    served.send(p.RunReinstated(reason="sound"), run), served.retract(run)
    assert "Since then: no longer superseded." in page_of(served, run, f"?at={size}").text


def test_a_key_shows_every_vouch_with_who_made_it_and_when(served):
    key, maintainer = PrivateKey.generate(), served.grant("maintainer")
    first = served.send(p.KeyVouched(name="First Lab"), key.id, maintainer)
    second = served.send(p.KeyVouched(name="Second Lab"), key.id)

    def row(name, role, signer, receipt):
        time = served.read(lambda reader: reader.log.recorded_at(receipt.index))
        return f"{name} {role} key {signer.id[7:27]} {time[:10]} {time[11:16]} UTC · event {receipt.index}"

    older, newer = row("First Lab", "maintainer", maintainer, first), row("Second Lab", "admin", served.admin, second)
    assert f"{newer} in force {older} replaced" in read(served, f"/keys/{key.id}").text
    served.send(p.KeyRevoked(reason="abuse"), key.id)
    assert f"{newer} cancelled by its revocation {older} replaced" in read(served, f"/keys/{key.id}").text


def test_a_banned_key_neither_shows_its_name_nor_stretches_the_plot(served):
    run, spammer = served.run(**own_cohort("banned")), PrivateKey.generate()
    served.attest(run, observed_ns=1010)
    note = served.attest(run, spammer, author="Buy Pills", observed_ns=90_000)

    def shown():
        page, event = page_of(served, run), read(served, f"/log/{note.index}").text.partition("What was signed")[0]
        return "Buy Pills" in event, "+50%" in page.text, page.values("class").count("community")

    assert shown() == (True, True, 2)
    served.send(p.KeyRevoked(reason="abuse"), spammer.id)
    assert shown() == (False, False, 1)


def test_a_retracted_run_leads_with_that_and_leaves_the_total(served):
    run = served.run(title="Takenback", **own_cohort("badge"))
    served.rerun(run, served.runner())
    size = served.size
    served.retract(run)
    assert 'aria-label="evidence: retracted (was verified)"' in served.http.get(f"/runs/{run}/badge.svg").text
    assert "retracted verified" in read(served, "/?q=takenback").text
    assert "0 verified and 1 retracted or superseded" in read(served, "/").text

    def verified(**at):
        totals = served.http.get("/v1/totals", params=at).json()
        return totals["levels"]["verified"], totals["standing"]["verified"]

    assert (verified(at=size), verified()) == ((1, 1), (1, 0))
    served.send(p.RunReinstated(reason="sound"), run)
    assert verified() == (1, 1)
