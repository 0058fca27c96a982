"""Real harness files that once gave a wrong answer, through the commands, on the real runs that they concern."""

import json

import pytest

from ledger.manifests.manifest import named_digests
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.shared import DATA, EXAMPLES, catalogue_manifests, needs_data

pytestmark = [needs_data, pytest.mark.slow]
CASES = DATA.parent / "cases"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    manifests = catalogue_manifests()
    runs = [
        each for digest, each in manifests.items() if digest[7:15] in ("12b50e1f", "512fa510", "b9bb56a5", "ed03476c")
    ]
    named = dict.fromkeys(digest for run in runs for digest in named_digests(run))
    with Desk(tmp_path_factory.mktemp("cases") / "data") as desk:
        for manifest in [*map(manifests.get, named), *runs]:
            desk.ingest(manifest)
        kiledger("ingest", EXAMPLES / "sol-7003.json", EXAMPLES / "kernelbench-matmul-diagonal.json", *desk.flags)
        desk.lab = desk.runner()
        yield desk


def submit(ledger, run, file, environment):
    ledger.request(ledger.view(run).digest, ledger.lab)
    flags = ["--environment", environment, "--key", ledger.key_file(ledger.lab), "--json"]
    return kiledger("rerun", "submit", run, "--from", file, *flags, *ledger.flags).json


@pytest.mark.parametrize(
    ("run", "outage", "environment"),
    [
        ("8f038b46", "eval-no-gpu.json", CASES / "h100-env.json"),
        ("afae1abe", "sol-clocks-unlocked.jsonl", EXAMPLES / "sol-7003.json"),
    ],
)
def test_an_outage_leaves_a_verified_run_verified_and_files_no_note(ledger, tmp_path, run, outage, environment):
    (tmp_path / "good").write_text(f"{ledger.view(run).primary.value} ns")
    assert submit(ledger, run, tmp_path / "good", environment)["level"] == "verified"
    answer = submit(ledger, run, CASES / outage, environment)
    assert (answer["verdict"], answer["level"], answer["contested"]) == ("inconclusive", "verified", False)
    before = ledger.dump()
    assert "NOT_A_REPRODUCTION" in kiledger("attest", run, "--from", CASES / outage, *ledger.flags, code=1).err
    assert ledger.dump() == before


def test_samples_confirm_a_score_of_an_unspecified_statistic(ledger):
    answer = submit(ledger, "12b50e1f", CASES / "unspecified-samples.json", CASES / "unspecified-env.json")
    assert (answer["verdict"], answer["value"]) == ("confirmed", 891_904e-9)


def test_eval_py_output_reproduces_its_case(ledger):
    note = kiledger("attest", "512fa510", "--from", CASES / "gpumode-case.txt", *ledger.flags, "--json").json
    assert (note["kind"], note["observedNs"]) == ("reproduced", 79_544)


@pytest.mark.parametrize(
    ("run", "file", "mean"),
    [("512fa510", DATA / "gpumode/fp8-mm-top.json", 79_544), ("b9bb56a5", CASES / "sol-rankings.json", 24_326)],
)
def test_a_source_matches_until_its_figure_changes(ledger, tmp_path, run, file, mean):
    checked = kiledger("check-source", run, file, *ledger.flags, "--json").json
    assert (checked["outcome"], checked["warnings"]) == ("matches", [])
    assert {"name": "mean (ns)", "run": mean, "source": mean, "same": True} in checked["figures"]
    (tmp_path / "edited").write_text(file.read_text().replace(str(mean), str(mean + 1)))
    assert "DIFFERS" in kiledger("check-source", run, tmp_path / "edited", *ledger.flags, code=1).out


def test_a_note_names_the_solution_that_was_timed(ledger):
    done = kiledger("attest", "ed03476c", "--from", CASES / "sol-other-solution.jsonl", *ledger.flags, "--json")
    assert done.json["observedNs"] == 136_700
    assert "times plain_pytorch_reference, which may not be this run's kernel" in done.err
    assert "plain_pytorch_reference" in json.loads(ledger.entries()[-1].payload)["predicate"]["body"]


def test_a_dry_run_warns_of_a_file_without_hardware_and_sends_nothing(ledger):
    before, flags = ledger.dump(), ["--from", CASES / "baseline-no-hardware.json", "--dry-run", *ledger.flags]
    done = kiledger("attest", "8f038b46", *flags)
    assert "names no hardware" in done.err and "5,700,000 ns" in done.out
    assert "INVALID_FIELD" in kiledger("attest", "8f038b46", "--author", "a" * 201, *flags, code=1).err
    assert ledger.dump() == before
