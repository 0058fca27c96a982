"""The JSON of every /v1 route and `--json` command on a frozen ledger, and the rule that later versions only add."""

import json
import shutil
import sys

import httpx

from keys.files import write_private_key
from testbed.serving import Server
from tests.frozen.keys import derived_key
from tests.support.commands import kiledger
from tests.support.harness_files import PROBLEM, timings
from tests.support.shared import EXAMPLES

# Stands for a value that is new each time, such as a signature. Only its type is promised.
VARIES = "<varies>"
# Free to change between versions: the schema's revision, and the wording of an error.
_NOT_PROMISED = {"migrate": ("from", "revision"), "refused": ("detail",)}
# In the frozen ledger: its best run, a runner's key by its number, and a runner that was distrusted.
_BEST, _NORTH, _STOLEN = "62348324", 2, "452801f5"


def collect_replies(release, scratch):
    """Reads come first, so that they see the ledger as it was frozen."""
    expected = json.loads((release / "expected.json").read_text())
    data = scratch / "data"
    data.mkdir()
    for number, file in ((0, data / "log.key"), (1, data / "admin.key"), (_NORTH, scratch / "runner.key")):
        write_private_key(file, derived_key(number))
    replies = {"restore": kiledger("restore", release / "export.jsonl", "--data", data, "--json").json}
    replies["seal"] = kiledger("seal", "--data", data, "--json").json
    with Server(data) as server, httpx.Client(base_url=server.url) as http:
        settings = {"URL": server.url, "KEY": str(data / "admin.key"), "LOG_KEY": expected["logKey"]}
        environment = {f"KILEDGER_{name}": value for name, value in (settings | {"STATE": str(scratch)}).items()}

        def run(name, *arguments, code=0):
            printed = kiledger(*arguments, "--json", env=environment, code=code).out
            replies[name] = list(map(json.loads, printed.splitlines())) if name == "monitor" else json.loads(printed)
            return replies[name]

        replies |= {f"GET {path}": _json_of(http.get(path)) for path in _paths(http, expected)}
        _reading_commands(run, shutil.copytree(release, scratch / "release"), scratch)
        _writing_commands(run, scratch)
        note = ("attest", replies["show"]["digest"], "--kind", "reproduced", "--body", "b", "--sign-only")
        envelope = kiledger(*note, env=environment).json
        for path, body in (
            ("/v1/events", envelope),
            ("/v1/events/batch", [envelope, {}]),
            ("/v1/manifest-lookups", {"digests": list(expected["runs"])}),
        ):
            replies[f"POST {path}"] = _json_of(http.post(path, json=body))
        (scratch / "envelope.json").write_text(json.dumps(envelope))
        run("submit", "submit", scratch / "envelope.json")
        _commands_of_v2(run, scratch, list(expected["runs"]))
        environment["KILEDGER_LOG_KEY"] = replies["rekey"]["logKey"]
        _commands_of_v3(run, scratch)
        replies["GET artifacts"] = _json_of(http.get(f"/v1/runs/{_BEST}/artifacts"))
    return replies


def steady(first, second, loose=()):
    """What two collections agree on. Values that differ between them are reduced to their type."""
    if isinstance(first, dict):
        loose = (*loose, "detail") if "where" in first else loose
        return {
            name: _varying(value) if name in loose else steady(value, second[name], _NOT_PROMISED.get(name, ()))
            for name, value in first.items()
        }
    if isinstance(first, list):
        return [steady(*pair) for pair in zip(first, second, strict=True)]
    return first if first == second else _varying(first)


def broken_members(promised, found, place=""):
    """Each place where `found` drops or changes something. New members of an object are allowed."""
    if isinstance(promised, dict) and isinstance(found, dict):
        for name, value in promised.items():
            if name in found:
                yield from broken_members(value, found[name], f"{place}/{name}")
            else:
                yield f"{place}/{name} is gone"
    elif isinstance(promised, list) and isinstance(found, list) and len(promised) == len(found):
        for position, pair in enumerate(zip(promised, found, strict=True)):
            yield from broken_members(*pair, f"{place}/{position}")
    elif promised != _varying(found) and (type(promised), promised) != (type(found), found):
        yield f"{place} was {promised!r:.200}, and is {found!r:.200}"


def _varying(value):
    return f"{VARIES} {type(value).__name__}"


def _json_of(response):
    is_lines = response.headers["content-type"].startswith("application/jsonl")
    body = list(map(json.loads, response.text.splitlines())) if is_lines else response.json()
    return {"status": response.status_code, "body": body}


def _paths(http, expected):
    cohort = http.get(f"/v1/runs/{_BEST}").json()["cohort"]
    yield from ("/v1/ledger", "/v1/ledger/size?time=2100-01-01T00:00:00Z", "/v1/totals", "/v1/totals?at=18")
    yield from ("/v1/events?limit=3", "/v1/events?cursor=35&limit=4", "/v1/events/17", "/v1/export", "/v1/hashes")
    yield from (f"/v1/events/{index}/level-changes" for index in (3, 17, 31, 32))
    yield from ("/v1/runs", "/v1/runs?limit=2", "/v1/runs?level=verified", "/v1/runs?q=fictional&at=8")
    yield from ("/v1/runs?source=board&externalId=7", "/v1/runs?hardware=B200&limit=1", "/v1/runs/00000000")
    for run in expected["runs"]:
        yield from (f"/v1/runs/{run[7:15]}{part}" for part in ("", "/history", "/reruns", "/attestations"))
    yield from (f"/v1/runs/{_BEST}{part}" for part in ("?at=18", "/history?at=18", "/reruns?at=17", "/dossier"))
    yield from (f"/v1/cohorts/{cohort['id']}{part}" for part in ("", "?at=12", "?limit=1", "/records"))
    yield from (f"/v1/cohorts/{cohort['comparisonKey']}", f"/v1/manifests/{_BEST}")
    yield from ("/v1/keys", f"/v1/keys/{_STOLEN}", f"/v1/keys/{derived_key(1).id}/acts?limit=3")
    yield from ("/v1/reruns", f"/v1/reruns?runner={_STOLEN}", "/v1/reruns?state=open&at=31", "/v1/reports")
    yield from ("/v1/changes", "/v1/changes?since=18&limit=2", f"/v1/changes?run={_BEST}", "/v1/cohorts?sort=value")
    yield from (f"/v1/cohorts/{cohort['id']}/history", "/v1/runs?rank=1&sort=-observed", "/v1/runs?contested=true")
    yield from ("/v1/seals", f"/v1/runs/{_BEST}/certificate", f"/v1/runs/{_BEST}/dossier?scope=evidence&at=18")
    yield from (f"/v1/events?type=rerun.completed&signer={_STOLEN}", "/v1/keys?banned=true", "/v1/witnessed")
    yield f"/v1/changes?run={_BEST}&include=all"


def _reading_commands(run, release, scratch):
    for name in ("show", "history", "rank"):
        run(name, name, _BEST)
    run("rank --records", "rank", _BEST, "--records")
    run("refused", "show", "00000000", code=1)
    run("key list", "key", "list")
    run("key show", "key", "show", scratch / "runner.key")
    run("rerun list", "rerun", "list")
    run("digest", "digest", shutil.copy(EXAMPLES / "sol-7003.json", scratch))
    run("dossier", "dossier", _BEST, "-o", scratch / "dossier.json")
    run("export", "export", "-o", scratch / "export.jsonl")
    run("publish", "publish", scratch / "published")
    run("verify a checkpoint", "verify", scratch / "published" / "checkpoint")
    run("verify a dossier", "verify", release / "dossier.json")
    run("verify a receipt", "verify", release / "receipt.json")
    run("audit", "audit", release / "export.jsonl")
    run("audit --url", "audit")
    run("monitor", "monitor", "--once", "--watch-key", _STOLEN)
    run("runs", "runs", "fictional", "--sort", "value")
    run("changes", "changes", "--since", 18)
    run("rank --since", "rank", _BEST, "--since", 18)
    run("reports", "reports")
    run("tables", "tables", scratch / "tables")
    run("receipt", "receipt", 17, "-o", scratch / "receipt.json")
    run("certificate", "certificate", _BEST, "-o", scratch / "certificate.json")
    run("verify a certificate", "verify", scratch / "certificate.json")
    run("mirror", "mirror", scratch / "mirror", "--once")
    run("rebuild", "rebuild", "--check", "--data", scratch / "data")
    run("migrate", "migrate", "--data", scratch / "data")


def _writing_commands(run, scratch):
    run("init", "init", "--data", scratch / "new", "--origin", "new.example")
    run("keygen", "keygen", scratch / "new.key")
    run("key grant", "key", "grant", scratch / "new.key", "--role", "ingester", "--name", "new")
    bundle = EXAMPLES / "kernelbench-matmul-diagonal.json"
    (real,) = run("ingest", "ingest", bundle)["runs"]
    measured, samples = scratch / "timings.json", scratch / "samples.json"
    measured.write_text(json.dumps({"level1": {PROBLEM.replace(".py", "_with_diagonal_matrices_.py"): timings(1)}}))
    samples.write_text('{"samplesNs": [1000]}')
    run("check-source", "check-source", real, measured, "--record", code=1)
    run("attest --from", "attest", _BEST, "--from", samples)
    note = run("attest", "attest", _BEST, "--kind", "reproduced", "--body", "a")["event"]
    run("withdraw", "withdraw", note)
    run("redact", "redact", note, "--reason", "r")
    report = run("report", "report", _BEST, "--reason", "other", "--detail", "d")["event"]
    run("resolve", "resolve", report, "--outcome", "dismissed")
    run("supersede", "supersede", real, "--by", _BEST, "--reason", "r")
    run("retract", "retract", real, "--reason", "r")
    run("reinstate", "reinstate", real, "--reason", "r")
    runner = ("--key", scratch / "runner.key", "--environment", EXAMPLES / "sol-7003.json")
    request = run("rerun request", "rerun", "request", _BEST, "--runner", scratch / "runner.key")["event"]
    run("rerun submit --dry-run", "rerun", "submit", request, "--from", samples, *runner, "--dry-run")
    run("rerun submit", "rerun", "submit", request, "--from", samples, *runner)
    run("rerun request", "rerun", "request", _BEST, "--runner", scratch / "runner.key")
    run("rerun work", "rerun", "work", "--once", *runner, "--exec", f"{sys.executable} -c 'print(1000)'")
    run("key revoke", "key", "revoke", scratch / "runner.key", "--reason", "compromised", "--distrust-from", 0)


def _commands_of_v2(run, scratch, runs):
    run("upgrade", "upgrade")
    run("correct", "correct", _BEST, "--title", "Corrected", "--reason", "r")
    write_private_key(stranger := scratch / "stranger.key", derived_key(1001))
    run("attest as a stranger", "attest", _BEST, "--kind", "reproduced", "--body", "c", "--key", stranger)
    run("key vouch", "key", "vouch", stranger, "--name", "A lab")
    run("key notes", "key", "notes", stranger)
    run("redact --by-key", "redact", "--by-key", stranger, "--reason", "r", "--yes")
    run("rerun request of many", "rerun", "request", *runs[1:3], "--runner", derived_key(_NORTH + 1).id)
    run("key quorum", "key", "quorum", 1)
    run("rekey", "rekey", "--data", scratch / "data", "--reason", "retired")


def _commands_of_v3(run, scratch):
    run("upgrade --to v3", "upgrade", "--to", "v3")
    write_private_key(key := scratch / "south.key", derived_key(_NORTH + 1))
    machine, outputs = ("--environment", EXAMPLES / "sol-7003.json"), ["--from", scratch / "samples.json"] * 5
    run("rerun plan", "rerun", "plan", "--runner", key, *machine)
    request = run("rerun request of repeats", "rerun", "request", _BEST, "--runner", key)["event"]
    run("rerun submit of repeats", "rerun", "submit", request, *outputs, "--key", key, *machine)
    run("rerun check", "rerun", "check", request)
    run("rerun void", "rerun", "void", request, "--reason", "r")
    (kernel := scratch / "kernel.py").write_text("kernel = None")
    (digest,) = run("artifact add", "artifact", "add", kernel, "--license", "MIT")["published"]
    run("artifact erase", "artifact", "erase", digest, "--reason", "r")
