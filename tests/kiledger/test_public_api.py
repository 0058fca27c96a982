"""`import kiledger`: what it costs, and the forms in which it takes paths and keys."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import kiledger
from keys.files import write_private_key
from tests.support.shared import EXAMPLES, PAGES, ROOT

FROZEN = ROOT / "tests/frozen/1.0.0"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


def loaded_by(statement):
    script = f"import sys; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_it_loads_nothing_but_the_lazy_loader():
    loaded = {name for name in loaded_by("import kiledger") if name.split(".")[0] not in sys.stdlib_module_names}
    assert loaded == {"kiledger", "lazy_loader"}


def test_the_offline_functions_load_no_network_or_database_code():
    loaded = loaded_by("from kiledger import audit, digest, verify")
    assert "projections.verify.audit" in loaded
    assert not loaded & {"socket", "httpx", "sqlalchemy", "litestar", "api", "cli", "migrations"}


def test_every_name_is_there_and_no_other():
    assert all(getattr(kiledger, name) for name in kiledger.__all__)
    with pytest.raises(AttributeError):
        kiledger.adit  # noqa: B018


def test_the_guide_names_everything_that_is_exported():
    guide = (ROOT / "docs/python.md").read_text()
    assert [name for name in kiledger.__all__ if not re.search(rf"`{name}[`(]", guide)] == []


def test_a_log_key_is_an_object_its_text_or_its_file(tmp_path):
    text, file = EXPECTED["logKey"], tmp_path / "log.vkey"
    file.write_text(text + "\r\n", encoding="utf-16")
    for key in (kiledger.VerifierKey.parse(text), text, f" {text}\n", file, str(file)):
        assert kiledger.verify(FROZEN / "dossier.json", key).level == "replicated"
    with pytest.raises(kiledger.Unreadable, match=r"missing\.vkey: No such file"):
        kiledger.verify(FROZEN / "dossier.json", tmp_path / "missing.vkey")


def test_a_private_key_is_an_object_its_text_or_its_file(tmp_path):
    key, file = kiledger.PrivateKey.generate(), tmp_path / "me.key"
    write_private_key(file, key)
    assert {kiledger.load_key(form).id for form in (key, file, str(file), file.read_text())} == {key.id}
    secret = file.read_text().splitlines()[1]
    with pytest.raises(kiledger.Unreadable) as refused:
        kiledger.load_key(secret)
    assert secret not in str(refused.value)


def test_digest_takes_a_file_or_a_parsed_manifest_and_changes_neither():
    bundle = EXAMPLES / "sol-7003.json"
    run = json.loads(bundle.read_text())["run"]
    run["spec"]["timing"]["latencyNs"]["mean"] = f"{run['spec']['timing']['latencyNs']['mean']} ns"
    before = json.dumps(run)
    assert kiledger.digest(bundle) == kiledger.digest(run) == PAGES["sol-7003"]
    assert json.dumps(run) == before


def test_audit_gives_the_summary_or_names_the_event_at_fault(tmp_path):
    summary = kiledger.audit(FROZEN / "export.jsonl", EXPECTED["logKey"], against=FROZEN / "receipt.json")
    assert summary.state_digest == EXPECTED["stateDigest"]
    cut = tmp_path / "cut.jsonl"
    cut.write_text("".join((FROZEN / "export.jsonl").read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(kiledger.Tampering) as fault:
        kiledger.audit(cut, EXPECTED["logKey"])
    assert (fault.value.code, fault.value.where) == ("TRUNCATED", f"{cut}: event 44")


def test_an_audit_of_a_file_loads_no_view_and_no_reader_of_keys():
    loaded = loaded_by(f"import kiledger; kiledger.audit({str(FROZEN / 'export.jsonl')!r}, {EXPECTED['logKey']!r})")
    assert "projections.rules.policy" in loaded
    assert not loaded & {"projections.views", "projections.verify.dossier", "keys.files"}


def test_the_client_takes_any_spelling_of_a_digest_and_no_misspelt_filter(served):
    run = served.run(sourceNative={"source": "board", "externalId": "7"})
    served.run()
    with kiledger.LedgerClient(served.url) as client:
        for name in (run, run[7:], run[7:15].upper()):
            assert client.dossier(name).run.digest == client.manifest(name).digest == run
        assert [view.digest for view in client.runs(external_id="7")] == [run]
        with pytest.raises(kiledger.Unreadable, match="levle: is not one of"):
            client.runs(levle="verified")
        report = kiledger.predicates.ReportFiled(reason="other", detail="d")
        sent = client.record(report, subject=run, key=kiledger.PrivateKey.generate())
        assert b'"nonce"' in client.event(sent.receipt.index)[0].payload


def test_a_project_with_its_own_api_gets_none_of_our_old_names_in_it(tmp_path):
    (tmp_path / "api").mkdir()
    (tmp_path / "api" / "__init__.py").touch()
    script = "from kiledger import LedgerClient; import api.client"
    failed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "No module named 'api.client'" in failed.stderr


USES_A_DATABASE = """
import sys, kiledger, migrations
from pathlib import Path

with kiledger.LedgerClient(sys.argv[1]) as client:
    mirrored, tables = kiledger.Mirror("mirror", client).update(), kiledger.write_tables(client, "tables")
assert isinstance(tables, kiledger.Tables) and tables.size == mirrored.size
rekeyed = kiledger.rekey(sys.argv[2], key=Path(sys.argv[2], "admin.key"), reason="retired", database_url=sys.argv[3])
assert isinstance(rekeyed, kiledger.Rekeyed) and rekeyed.receipt.index == mirrored.size
print(mirrored.size, migrations.OWNER, "psycopg" in sys.modules, Path(kiledger.__file__).parents[1].name)
"""


def test_a_project_with_its_own_migrations_can_mirror_write_tables_and_rekey(served, tmp_path):
    """Our packages are laid out as a wheel installs them, in a folder whose name Alembic could misread."""
    installed, project = tmp_path / "100% installed", tmp_path / "project"
    for package in ("keys", "migrations", "ledger", "projections", "kiledger"):
        shutil.copytree(ROOT / package, installed / package)
    (project / "migrations").mkdir(parents=True)
    (project / "migrations" / "__init__.py").write_text("OWNER = 'theirs'")
    served.upgrade()
    size, home = served.size, served.home
    command = [sys.executable, "-c", USES_A_DATABASE, served.url, home.folder, home.database_url or ""]
    printed = subprocess.check_output(command, cwd=project, env=os.environ | {"PYTHONPATH": str(installed)}, text=True)
    assert printed == f"{size} theirs {bool(home.database_url)} 100% installed\n"
