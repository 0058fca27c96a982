"""A paper's writer cites runs and takes tables, and a reviewer checks the folder with no server."""

import csv
import json
import shutil
import socket
import time
from datetime import timedelta

import msgspec
import pytest

from cli.local import LocalTransport
from cli.output import LOCAL_URL
from kiledger import citing, saving
from kiledger.citations import checking, texts
from kiledger.client.client import LedgerClient
from kiledger.spreadsheets import cell
from ledger.events.predicates import Source
from ledger.store.log import WitnessedHead, keep_witnessed
from ledger.times import now
from projections.citations import IN_CATALOGUE, credit_for, shape_of
from projections.node import loading, sealing
from testbed.witness import Witness, policy_of
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk, fork_of
from tests.support.seals import Signer, false_certificate, saved
from tests.support.shared import ROOT

TITLE = '=1+1;@x } \\input{y}%\n@misc{evil, 50% & "µs"\x1b'
LINK = "https://ledger.example.org/prefix"


def rows(file, **dialect):
    with file.open(newline="", encoding="utf-8-sig") as text:
        return list(csv.DictReader(text, **dialect))


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """Its runs were cited at an audited, witnessed seal. Then the fastest was retracted, and the log sealed again."""
    folder = tmp_path_factory.mktemp("citing")
    with Desk(folder / "data") as desk, Witness("w1", "unused") as witness:
        desk.upgrade(), desk.ingest(m.WORKLOAD), desk.ingest(m.IMPLEMENTATION)
        desk.correct(m.IMPLEMENTATION.digest, authors=[{"name": "Ada and {Bob"}, {"github": "c_d"}, {}])
        native = {"source": "kernelbench", "benchmark": "softmax"}
        desk.slow, desk.fast = desk.run(2000, title=TITLE), desk.run(1000, sourceNative=native)
        score = m.run(None, measurements=m.measured(9.9537e-6), implementationDigest=m.fake_digest("absent"))
        desk.score = desk.ingest(score, source=Source(slug="gpumode-kernelbot", external_id="x;=1+1;y"))
        desk.runs = [desk.slow, desk.fast, desk.score, desk.ingest(m.serving_run())]
        desk.rerun(desk.fast, desk.runner(), 1000), desk.attest(desk.fast)
        desk.auditor, desk.seal = Signer(), sealing.seal(desk.node)
        sealing.add_signature(desk.node, desk.seal.size, desk.auditor.line(desk.seal.seal), [desk.auditor.verifier])
        note = desk.read(lambda reader: reader.head.checkpoint)
        note += witness.cosign(note.partition("\n\n")[0] + "\n", None)
        with desk.node.database.read() as session:
            keep_witnessed(session, WitnessedHead(desk.size, int(time.time()), note))
        desk.policy = saved(folder, policy_of([witness], 1).encode(), "policy")
        desk.retract(desk.fast), desk.correct(desk.slow, title="Renamed"), sealing.seal(desk.node)
        desk.unsealed = desk.run(3000)
        desk.cited, desk.later = folder / "cited", folder / "later"
        desk.said = cite(desk, desk.cited, "--auditor", desk.auditor.verifier, "--link", LINK)
        desk.said_later = cite(desk, desk.later, "--json")
        yield desk


def cite(ledger, folder, *more, code=0):
    return kiledger("cite", *ledger.runs, *more, "-o", folder, *ledger.flags, code=code)


def verify(ledger, *arguments, code=0):
    return kiledger("verify", *arguments, "--log-key", ledger.log_key, code=code)


def failure(ledger, *arguments, code=1):
    return verify(ledger, *arguments, "--json", code=code).json["error"]


def proofs(folder, run):
    return [folder / name for name in checking.proof_names(run)]


@pytest.fixture
def copy(ledger, tmp_path):
    return shutil.copytree(ledger.cited, tmp_path / "copy")


def edit(file, old, new):
    data = file.read_bytes()
    assert old.encode() in data
    file.write_bytes(data.replace(old.encode(), new.encode(), 1))


def test_the_table_shows_every_run_at_the_one_seal(ledger):
    table = rows(ledger.cited / "results.csv")
    assert [[row[name] for name in ("digest", "value_ns", "level", "rank", "retracted")] for row in table] == [
        [ledger.slow, "2000", "reported", "2", "false"],
        [ledger.fast, "1000", "verified", "1", "false"],
        [ledger.score, "9953.7", "reported", "1", "false"],
        [ledger.runs[3], "", "reported", "", "false"],
    ]
    assert [table[1][name] for name in ("author", "benchmark", "shape")] == ["Ada and {Bob, c_d", "softmax", "tokens=1"]
    assert table[0]["title"].startswith("'=1+1;'@x") and table[2]["source"] == "gpumode-kernelbot"
    assert f"{ledger.fast[7:19]} has changed since this seal (retracted: was no, now yes" in ledger.said.err
    assert ledger.said_later.json["warnings"][:2] == [
        f"the run {ledger.slow[7:19]} has changed since this seal (cohort size: was 1, now 2)",
        f"the run {ledger.fast[7:19]} is cited as retracted",
    ]
    assert f"{ledger.fast}; retracted; not ranked" in (ledger.later / "references.bib").read_text()
    assert f"`{' '.join(texts.COLUMNS)}`" in (ROOT / "docs/formats.md").read_text()


def test_a_bibtex_parser_finds_one_entry_for_each_run_and_no_command_of_a_strangers(ledger):
    entries = pytest.importorskip("pybtex.database").parse_file(ledger.cited / "references.bib").entries
    assert list(entries) == [row["key"] for row in rows(ledger.cited / "results.csv")]
    slow, _, score, _ = entries.values()
    assert (len(slow.persons["author"]), len(score.persons["author"])) == (2, 1)
    assert slow.fields["url"] == f"{LINK}/runs/{ledger.slow[7:]}?at={ledger.seal.size}"
    assert r"\input" not in slow.fields["title"] and "Renamed" not in slow.fields["title"]


def test_an_entry_keeps_the_wording_that_earlier_folders_are_checked_against(ledger):
    heading, slow, _, score, _ = (ledger.cited / "references.bib").read_text(encoding="utf-8").split("\n\n")
    _, _, size, root, moment, *_ = ledger.seal.seal.split("\n")
    assert heading == f"% kiledger-citations/v1 {LINK}"
    assert slow.splitlines()[1:3] == [
        r"  author = {{Ada and \textbraceleft{}Bob} and {c\_d}},",
        r"  title = {{=1+1;{@}x \textbraceright{} \textbackslash{}input\textbraceleft{}y\textbraceright{}\% "
        r"{@}misc\textbraceleft{}evil, 50\% \& \textquotedbl{}\textmu{}s\textquotedbl{}}},",
    ]
    assert score.splitlines() == [
        f"@misc{{kiledger-{ledger.score[7:19]},",
        "  author = {{GPU Mode and the KernelBot dataset}},",
        "  title = {{A fictional run}},",
        "  year = {2026},",
        "  howpublished = {GPU Mode and the KernelBot dataset, in KernelIndex Ledger (ledger.example.org)},",
        f"  note = {{Run {ledger.score}; rank 1 of 1; "
        f"evidence reported at log size {size} ({moment[:10]}), root {root}}},",
        f"  url = {{{LINK}/runs/{ledger.score[7:]}?at={size}}},",
        "}",
    ]


def test_a_source_keeps_the_name_that_earlier_folders_are_checked_against():
    assert [credit.name for credit in (*IN_CATALOGUE, credit_for("kernelindex"), credit_for("other"))] == [
        "NVIDIA SOL-ExecBench",
        "KernelBench",
        "GPU Mode and the KernelBot dataset",
        "FlashInfer-Bench",
        "MLPerf™ Inference by MLCommons",
        "KernelIndex",
        "other",
    ]


def test_a_link_loses_its_password_and_cannot_hold_tex(ledger, tmp_path):
    assert texts.public_link("https://me:secret@example.org/a b/{c}/") == "https://example.org/a%20b/%7Bc%7D"
    assert "BAD_URL" in cite(ledger, tmp_path / "out", "--link", "https://a}\\b", code=2).err


def test_a_folder_verifies_with_no_socket_even_after_a_checkout_on_windows(ledger, copy, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    (copy / ".DS_Store").touch()
    for file in (copy / "references.bib", copy / "results.csv"):
        file.write_text(file.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    found = verify(ledger, copy, "--auditor", ledger.auditor.verifier, "--max-age", "1d", "--json").json
    assert (found["kind"], found["size"], found["link"]) == ("citations", ledger.seal.size, LINK)
    assert [run["run"] for run in found["runs"]] == ledger.runs and found["auditors"] == [str(ledger.auditor.verifier)]
    said = verify(ledger, ledger.later).out
    assert "log's word alone" in said and "RETRACTED, verified, no referee" in said


@pytest.mark.parametrize(
    ("name", "old", "new", "where"),
    [
        ("results.csv", ",2000,reported", ",200,reported", "row 2, value_ns"),
        ("results.csv", ",2000,reported", ",2000,verified", "row 2, level"),
        ("results.csv", ",,2,2,", ",,1,2,", "row 2, rank"),
        ("results.csv", "\r\nkiledger", ",more\r\nkiledger", "results.csv"),
        ("results.csv", "\r\nkiledger", "\r\nmine,1\r\nkiledger", "row 2"),
        ("results.csv", '"Ada', '"A"da', "results.csv"),
        ("references.bib", "rank 2 of 2", "rank 1 of 2", "line 8"),
        ("references.bib", "org/prefix/runs", "com/prefix/runs", "line 9"),
        ("references.bib", "\n\n@misc", "\n\n@misc{mine,}\n@misc", "line 3"),
        ("references.bib", "prefix\n", "prefix}\\x\n", "line 1"),
    ],
)
def test_an_edited_cell_or_line_is_named(ledger, copy, name, old, new, where):
    edit(copy / name, old, new)
    error = failure(ledger, copy)
    assert error["code"] == "CITATION_DIFFERS" and error["where"].endswith(where)


def test_a_row_or_entry_that_is_dropped_repeated_moved_or_added_is_noticed(ledger, copy):
    heading, first, *rest = (copy / "results.csv").read_bytes().splitlines(keepends=True)
    for lines, code in (
        (rest, "FILE_NOT_CITED"),
        ([], "CITATION_DIFFERS"),
        ([*rest, first], "CITATION_DIFFERS"),
        ([first.replace(b"\r", b",1\r"), *rest], "CITATION_DIFFERS"),
        ([first, *rest, first.replace(ledger.slow.encode(), ledger.unsealed.encode())], "FILE_MISSING"),
    ):
        (copy / "results.csv").write_bytes(b"".join([heading, *lines]))
        assert failure(ledger, copy)["code"] == code
    entries = (copy / "references.bib").read_bytes().split(b"\n\n")
    (copy / "references.bib").write_bytes(b"\n\n".join([*entries[:2], *entries[1:]]))
    (copy / "results.csv").write_bytes(b"".join([heading, first, first, *rest]))
    assert "repeats" in failure(ledger, copy)["detail"]
    (copy / "results.csv").write_bytes(b"".join([heading, first, *rest]))
    for kept in (entries[:-1], [*entries, entries[1]]):
        (copy / "references.bib").write_bytes(b"\n\n".join(kept))
        assert failure(ledger, copy)["code"] == "CITATION_DIFFERS"
    edit(copy / "references.bib", "/v1", "/v2")
    assert failure(ledger, copy, code=2)["code"] == "UPGRADE_REQUIRED"


def test_a_missing_or_extra_file_is_named(ledger, copy, tmp_path):
    for file in (copy / "results.csv", copy / "references.bib", *proofs(copy, ledger.fast)):
        file.rename(tmp_path / "aside")
        assert failure(ledger, copy).items() >= {"code": "FILE_MISSING", "where": str(file)}.items()
        (tmp_path / "aside").rename(file)
    (copy / "results2.csv").touch()
    assert failure(ledger, copy).items() >= {"code": "FILE_NOT_CITED", "where": str(copy / "results2.csv")}.items()
    (copy / "more").mkdir()
    assert "no ordinary file" in failure(ledger, copy)["detail"]
    assert failure(ledger, copy / "more", code=2)["code"] == "WRONG_FORMAT"


@pytest.mark.parametrize("kind", [0, 1], ids=["certificate", "dossier"])
def test_a_true_proof_of_another_run_kind_or_seal_is_refused(ledger, copy, kind):
    for other, code in (
        (proofs(ledger.cited, ledger.slow)[kind], "WRONG_PROOF"),
        (proofs(ledger.cited, ledger.score)[1 - kind], "WRONG_PROOF"),
        (proofs(ledger.later, ledger.score)[kind], "SEALS_DIFFER"),
    ):
        error = failure(ledger, shutil.copy(other, proofs(copy, ledger.score)[kind]).parent)
        assert error["code"] == code and error["where"].startswith(str(proofs(copy, ledger.score)[kind]))


def test_an_edited_proof_is_refused(ledger, copy):
    certificate, dossier = proofs(copy, ledger.fast)
    whole = json.loads(dossier.read_bytes())
    dossier.write_text(json.dumps(whole | {"events": whole["events"][:-1]}))
    assert failure(ledger, copy)["code"] == "INCOMPLETE_DOSSIER"
    edit(certificate, '"index":1', '"index":0')
    assert failure(ledger, copy)["code"] == "BAD_PROOF"


def test_a_log_that_seals_a_false_level_or_signs_two_histories_is_caught(sqlite_desk, tmp_path):
    desk, folder = sqlite_desk, tmp_path / "cited"
    desk.runs = [desk.run(), desk.run(2000)]
    sealing.seal(desk.node)
    with fork_of(desk, tmp_path / "fork") as other:
        desk.run(), other.run(), cite(desk, folder)
        flags = ["--evidence", "--at", desk.size - 1, "-o", proofs(folder, desk.runs[1])[1]]
        kiledger("dossier", desk.runs[1], *flags, *other.flags)
    assert failure(desk, folder)["code"] == "FORK"

    every = [*desk.runs, *list(desk.originals)[-2:-1]]
    lie = false_certificate(desk, every, every[0], lambda lines: lines[every[0]].update(level="replicated"))
    cite(desk, tmp_path / "lied")
    proofs(tmp_path / "lied", every[0])[0].write_bytes(msgspec.json.encode(lie))
    assert failure(desk, tmp_path / "lied")["code"] == "PROOFS_DISAGREE"


def test_auditors_witnesses_and_age_are_required_of_a_folder(ledger, tmp_path, monkeypatch):
    auditors = ["--auditor", ledger.auditor.verifier, "--auditor", Signer("other").verifier]
    assert failure(ledger, ledger.cited, *auditors)["code"] == "TOO_FEW_AUDITORS"
    assert failure(ledger, ledger.cited, "--witnesses", ledger.policy)["code"] == "TOO_FEW_WITNESSES"
    assert cite(ledger, tmp_path, "--witnesses", ledger.policy, "--json").json["size"] == ledger.seal.size
    found = verify(ledger, tmp_path, *auditors, "--quorum", 1, "--witnesses", ledger.policy, "--json").json
    assert found["witnesses"] == ["w1"]
    monkeypatch.setattr(checking, "now", lambda: now() + timedelta(days=8))
    assert failure(ledger, ledger.cited, "--max-age", "7d")["code"] == "STALE"


def test_a_refusal_or_a_full_disk_leaves_nothing(ledger, copy, tmp_path, monkeypatch):
    before, write = sorted(tmp_path.rglob("*")), saving.write_atomically
    assert "NOT_SEALED" in cite(ledger, tmp_path / "out", ledger.unsealed, code=1).err
    assert "UNKNOWN_RUN" in cite(ledger, tmp_path / "out", m.fake_digest("none"), code=1).err
    assert "TOO_FEW_AUDITORS" in cite(ledger, tmp_path / "out", "--auditor", Signer().verifier, code=1).err
    assert "FILE_EXISTS" in cite(ledger, copy, code=2).err

    def fill_up(path, data):
        if path.suffix == ".bib":
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(saving, "write_atomically", fill_up)
    assert "No space" in cite(ledger, tmp_path / "out", code=2).err
    assert sorted(tmp_path.rglob("*")) == before and verify(ledger, copy, "--json").json["size"] == ledger.seal.size


def test_several_files_are_all_checked_and_any_failure_fails(ledger, copy):
    good = [*proofs(ledger.cited, ledger.fast), ledger.later]
    found = verify(ledger, *good, "--json").json
    assert found["ok"] and [each["kind"] for each in found["items"]] == ["certificate", "dossier", "citations"]
    (copy / "references.bib").unlink()
    found = verify(ledger, copy / "absent", copy, *good, "--json", code=1).json
    assert not found["ok"] and [each["ok"] for each in found["items"]] == [False, False, True, True, True]
    assert verify(ledger, copy / "absent", *good, code=2).out.endswith("1 of 4 FAILED.\n")


def test_verify_opens_with_verified_only_for_a_standing_run_of_that_level(ledger):
    for folder, run, opening in (
        (ledger.cited, ledger.fast, "Verified"),
        (ledger.cited, ledger.slow, "The proof holds"),
        (ledger.later, ledger.fast, "The proof holds"),
    ):
        assert [verify(ledger, file).out.startswith(opening) for file in proofs(folder, run)] == [True, True]


@pytest.mark.parametrize(
    ("flags", "separator", "value"),
    [([], ",", "9953.7"), (["--excel"], ",", "9953.7"), (["--semicolon"], ";", "9953,7")],
)
def test_tables_describe_runs_and_hold_no_formula_under_any_separator(ledger, tmp_path, flags, separator, value):
    kiledger("tables", tmp_path, "--at", ledger.seal.size, *flags, *ledger.flags)
    file = tmp_path / "runs.csv"
    _, fast, score, serving = rows(file, delimiter=separator)
    assert list(fast.items())[-5:] == [
        ("cohort_size", "2"),
        ("value_ns", "1000"),
        ("author", "Ada and {Bob, c_d"),
        ("benchmark", "softmax"),
        ("shape", "tokens=1"),
    ]
    assert (score["value_ns"], score["author"], score["external_id"]) == (value, "", "x;'=1+1;y")
    assert (serving["value_ns"], serving["shape"]) == ("", "")
    assert file.read_bytes().startswith(b"\xef\xbb\xbf") == bool(flags)
    for assumed in ",;\t":
        with file.open(newline="", encoding="utf-8") as text:
            cells = [each for row in csv.reader(text, delimiter=assumed) for each in row]
        assert [each for each in cells if each.lstrip().startswith(("=", "+", "-", "@"))] == []


def test_tables_from_a_mirror_are_the_same_and_replay_only_new_events(served, tmp_path, monkeypatch):
    def tables(name, *flags, code=0):
        kiledger("tables", tmp_path / name, *flags, "--url", served.url, code=code)
        return {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}

    run, mirror = served.run(), ["--mirror", tmp_path / "mirror"]
    then, before = served.size, tables("before")
    assert tables("first", *mirror) == before
    served.rerun(run, served.runner(), 1000), served.attest(run), served.run(500)
    after = tables("after")

    monkeypatch.delattr(loading, "load")  # it replays a whole log
    assert tables("second", *mirror) == after != before
    assert tables("past", *mirror, "--at", then) == before
    assert tables("past", *mirror, "--at", served.size + 1, code=1) == before
    assert tables("past", "--mirror", served.home.folder, code=1) == before


def test_a_suites_shape_is_the_range_of_each_axis():
    axes = [{"n": 64, "m": 8}, {"n": 2, "m": 8, "k": 1}, {"n": 16, "m": 8}]
    cases = [{"externalId": str(number), "axes": each} for number, each in enumerate(axes)]
    rules = {"correctness": {"comparator": "close"}, "aggregation": {"metric": "score", "statistic": "geomean"}}
    suite = m.manifest("WorkloadSuite", {"operationSpecDigest": m.fake_digest("op"), "cases": cases, **rules})
    assert shape_of(suite) == "3 cases, k=1, m=8, n=2..64"


def test_an_apostrophe_goes_only_where_a_formula_could_start():
    assert [cell(text) for text in ('a; "=b', "a\r\n-b", "a\t+b", "a;'b", "a; b-c,=d")] == [
        "a;' \"=b",
        "a\r\n'-b",
        "a\t'+b",
        "a;''b",
        "a; b-c,=d",
    ]
    assert (cell("a.b,=c", "excel-semicolon"), cell(-0.5, "excel-semicolon")) == ("a.b,'=c", "-0,5")


def test_one_name_in_place_of_a_list_is_one_run(ledger, tmp_path):
    with LedgerClient(LOCAL_URL, transport=LocalTransport(ledger.home)) as client:
        assert [each.run for each in citing.cite(client, ledger.slow[7:15], tmp_path).runs] == [ledger.slow]
