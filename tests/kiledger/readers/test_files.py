"""Files as people save them: the clean file's result, or a message that names the place and the cause."""

import gzip
import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from kiledger.readers.reader import read_manifests
from ledger.files.source import InputFile
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.harness_files import PROBLEM, kernelbench_run, lines, suite_run, suite_traces, timings
from tests.support.saved_files import each_way, private_text, signed
from tests.support.shared import EXAMPLES, PAGES, needs_data, page

DIGEST = PAGES["sol-7003"]
BUNDLE = (EXAMPLES / "sol-7003.json").read_text(encoding="utf-8")
PAGE = f"Primary measurement\n\n197.7µs\n\nIdentity\n\n{DIGEST[:30]}…\n\nCanonical manifest\n\n{BUNDLE}\nCite this\n"
CATALOGUE = [{"table": "benchmark_runs", "row": {"manifest": json.loads(BUNDLE), "runDigest": DIGEST}}]
_SPEC = json.loads(BUNDLE)["run"]["spec"]
YAML = """\
# Typed by hand.
apiVersion: kernelindex.dev/v1alpha1
kind: BenchmarkRun
metadata:
  name: typed
spec:
  status: passed  # all 16 cases
  observedAt: 2026-06-12T07:25:29.503Z
  timing:
    primaryStatistic: mean
    latencyNs:
      mean: 197.707 us
""" + "".join(
    f"  {name}: {json.dumps(value)}\n" for name, value in _SPEC.items() if name.endswith(("Digest", "Native"))
)
WRAPPED = "metadata:\n  name: typed\n  title: A title that the mail\nprogram wrapped\n"


def digests(content):
    data = content if isinstance(content, bytes) else content.encode()
    return [each.manifest.digest for each in read_manifests(InputFile("FILE.TXT", content=data))]


KEY = ed25519.Ed25519PrivateKey.generate()


@each_way
@pytest.mark.parametrize("text", [PAGE, BUNDLE, YAML, lines(CATALOGUE)], ids=["page", "json", "yaml", "catalogue"])
def test_a_manifest_has_one_digest_however_it_is_saved(text, save):
    assert DIGEST in digests(save(text))


@needs_data
@each_way
@pytest.mark.parametrize("name", PAGES)
def test_real_pages_however_they_are_saved(name, save):
    assert digests(save(page(name).read_text(encoding="utf-8")))[0] == PAGES[name]


@pytest.mark.parametrize(
    "text",
    [
        BUNDLE.replace("0.197707", "1.97707E-1").replace(": 197707", ": 197707.0").replace("1.6358", "1.63580"),
        PAGE.replace('": ', '":\xa0').replace("\n  ", "\n\xa0 "),
        BUNDLE.replace("{\n  ", "{\xa0"),
        f"{json.dumps(m.PROTOCOL.document)}\n{json.dumps(json.loads(BUNDLE))}\n",
        f"---\n{YAML.replace('us', 'µs').replace('statµs', 'status')}---\n{YAML}...\n",
        json.dumps(CATALOGUE),
        json.dumps(CATALOGUE[0], indent=2),
        "// an excerpt\n" + lines(CATALOGUE),
    ],
    ids=range(8),
)
def test_other_spellings_and_layouts(text):
    assert DIGEST in digests(text)


OTHER = m.PROTOCOL.document
OTHER_YAML = "".join(f"{name}: {json.dumps(value)}\n" for name, value in OTHER.items())


@pytest.mark.parametrize(
    "text",
    [
        f"# Two\n\n```yaml\n{YAML}```\n\nand then\n\n~~~yaml\n{OTHER_YAML}~~~\n",
        f"note: both are mine\n```yaml\n{YAML}---\n{OTHER_YAML}```\n```\nrun: make bench\n```\n",
        f"[Here](link) they are\n```yaml\n{YAML}```\n```json\n{json.dumps(OTHER, indent=2)}\n```",
        f"{YAML}\nAnd its protocol:\n\n```json\n{json.dumps(OTHER)}\n```\n",
        f"{YAML}---\n{json.dumps(OTHER)}\n",
        f"{YAML}---\n{{{', '.join(OTHER_YAML.splitlines())}}}\n",
        f"# was {json.dumps(m.WORKLOAD.document)}\n{YAML}---\n{OTHER_YAML}Thanks!\n",
    ],
    ids=range(7),
)
def test_every_manifest_in_a_text_is_read(text):
    assert digests(text) == [DIGEST, m.PROTOCOL.digest]


@pytest.mark.parametrize("line", ["`{}…`", "{}… Copy", "digest {}…", "| Digest | {} |", "external id 7003 {}…"])
def test_a_pages_digest_is_checked_whatever_stands_around_it(line):
    key = "comparison key `sha256:d57bd705f8f5c5f2…`\n"
    text = PAGE.replace(f"{DIGEST[:30]}…", key + line.format(DIGEST[:30]))
    assert DIGEST in digests(text) and DIGEST in digests(PAGE.replace(f"{DIGEST[:30]}…", key))
    assert "DIGEST_MISMATCH" in kiledger("digest", "-", stdin=text.replace("197707", "197708"), code=1).err


@pytest.mark.parametrize(
    "text",
    [
        f"{YAML}---\nnotes: mine\n",
        json.dumps([{"notes": "mine"}, OTHER]),
        lines([{"notes": "mine"}, OTHER]),
        lines([OTHER, {"notes": "mine"}]),
    ],
    ids=range(4),
)
def test_a_foreign_document_among_manifests_is_an_error_even_in_a_folder(tmp_path, text):
    (tmp_path / "good").write_text(BUNDLE)
    (tmp_path / "mixed").write_text(text)
    assert "NOT_A_MANIFEST" in kiledger("digest", tmp_path, code=2).err


def test_a_no_break_space_inside_a_string_is_content():
    spaced = m.environment(product="NVIDIA\xa0B200")
    assert digests(json.dumps(spaced.document, ensure_ascii=False).replace(": ", ":\xa0")) == [spaced.digest]
    assert spaced.digest != m.ENVIRONMENT.digest


@pytest.mark.parametrize(
    ("content", "code", "place", "advice"),
    [
        (YAML.replace("503Z", "503+02:00"), 1, "spec.observedAt", "convert a time with an offset to UTC"),
        (YAML.replace("observedAt", "observed_at"), 1, "spec.observed_at", "did you mean `observedAt`"),
        (YAML.replace("197.707", "197,707"), 1, "latencyNs.mean", "with a decimal point"),
        (YAML.replace("197.707 us", "0197707"), 2, "line 12", "leading zeros"),
        (YAML.replace("  name", "\tname"), 2, "line 5", "indent with spaces"),
        (YAML.replace("status: ", "status:\xa0"), 2, "line 7", "no-break space"),
        (YAML + "  status: timeout\n", 1, "line 18", "repeats the key"),
        ('{"kind": "BenchmarkRun",\n "spec": {"value": 1,5}}', 2, "line 2", "with a decimal point"),
        ('{"kind": "BenchmarkRun",\n "spec": {},\n}', 2, "line ", "comma before a closing bracket"),
        ('{"kind": "BenchmarkRun",\n // mine\n "spec": {}}', 2, "line 2", "has a comment"),
        ('{"kind": "BenchmarkRun",\n “spec”: {}}', 2, "line 2", "curly quote"),
        (YAML.replace("metadata:\n  name: typed\n", "") + WRAPPED, 2, "line 19", "indent it"),
        (lines(CATALOGUE) + "Thanks!\n", 1, "line 2: is not a JSON object", "remove it"),
        (lines(CATALOGUE) + '{"table": }\n', 1, "line 2: is not valid JSON", "value at column 11"),
        (BUNDLE[:500], 2, "line ", "stops before its end"),
        (PAGE.replace("197707", "197708"), 1, "Identity", "save the page again"),
        (PAGE + PAGE.replace("197707", "197708"), 2, "2 runs", "each page in a file of its own"),
        (PAGE.replace(BUNDLE, ""), 2, "standard input", "Show manifest"),
        (PAGE.encode("cp1252"), 2, "line 3", "save the file as UTF-8"),
        (gzip.compress(BUNDLE.encode())[:-20], 2, "standard input", "cut short"),
        ("", 2, "standard input", "holds no manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_form_that_is_ambiguous_or_would_change_the_digest_is_named(content, code, place, advice):
    refused = kiledger("digest", "-", stdin=content, code=code)
    assert place in refused.err and advice in refused.err and not refused.out


def test_a_folder_may_hold_other_things_but_no_broken_manifest(tmp_path):
    (tmp_path / "deeper").mkdir()
    for name, content in {
        "deeper/RUN.YML": YAML.encode(),
        "README.md": b"[![badge](badge.png)](about) Our results.",
        "LISEZMOI": "Nos résultats".encode("latin-1"),
        "HOWTO": b"To repeat this,\nrun: make bench\n",
        "SUMS": DIGEST.encode(),
        "traces.jsonl": lines(suite_traces()).encode(),
        "badge.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "._RUN.YML": b"kind: [",
    }.items():
        (tmp_path / name).write_bytes(content)
    found = kiledger("digest", tmp_path, "--json")
    assert ([item["digest"] for item in found.json["items"]], found.err.count("skipped")) == ([DIGEST], 6)
    for broken in (BUNDLE[:100].encode(), PAGE.replace(BUNDLE, "").encode(), f"# é\n{YAML}".encode("latin-1")):
        (tmp_path / "broken").write_bytes(broken)
        assert "broken:" in kiledger("digest", tmp_path, code=2).err


@each_way
@pytest.mark.parametrize(
    ("run", "text", "observed_ns"),
    [
        (suite_run(), lines(suite_traces()).replace("0.002", "2E-3").replace('"TOKENS": 1', '"TOKENS": 1.0'), 4000),
        (
            [kernelbench_run()],
            json.dumps({"level1": {PROBLEM: timings(3.71) | {"num_trials": 1e2}}}, indent=1),
            3710000,
        ),
    ],
    ids=["traces", "baseline"],
)
def test_a_harness_file_gives_one_value_however_it_is_saved(tmp_path, run, text, observed_ns, save):
    said = signed(tmp_path, run, "--from", "-", key=private_text(KEY), stdin=save(text))
    assert (said["kind"], said["observedNs"]) == ("reproduced", observed_ns)
