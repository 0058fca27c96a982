"""The README and the auditor's guide, followed command by command against the demo."""

import re
import subprocess
import sys

import pytest

import kiledger
from cli.main import SECTIONS
from tests.support.guides import BASH, code_blocks, follow_script
from tests.support.isolation import needs_sandbox
from tests.support.servers import Server
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return code_blocks((ROOT / page).read_text(), language)


@pytest.fixture
def follow(tmp_path):
    """Runs a script as in a fresh clone beside a running demo. Only the demo's port differs."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    with Server(tmp_path / ".demo", None, "--demo") as server:

        def run(program, script, **options):
            return follow_script(
                script.replace("http://127.0.0.1:8000", server.url),
                tmp_path,
                program,
                KILEDGER_URL=server.url,
                **options,
            )

        yield run


def test_the_readme(follow):
    setup, *examples = blocks("README.md", "sh")
    assert setup.startswith("make run")
    shown = follow(BASH, "".join(examples))
    for expected in (
        "197.7 µs",
        "Attestation recorded",
        r"level +replicated",
        "Audit passed",
        "audited by +fictional-auditor",
        '{"event":"sha256:',
        "rank 1 in a cohort",
    ):
        assert re.search(expected, shown), expected
    assert blocks("README.md", "python") == [(ROOT / "examples/attest.py").read_text()]


@needs_sandbox
@pytest.mark.extended
def test_the_readmes_cheat_is_caught():
    (block,) = blocks("README.md", "console")
    command, _, expected = block.removeprefix("$ python ").partition("\n")
    assert subprocess.check_output([sys.executable, command], cwd=ROOT, text=True) == expected


def test_the_auditors_guide(follow):
    shown = follow(BASH, "".join(blocks("docs/auditing.md", "sh")), forked=True)
    for expected in (
        "TRUNCATED",
        "caught, with exit code 1",
        "gives the levels, ranks, histories and tree",
        r"level +replicated\nrank +1 of 1",
        "audited by +fictional-auditor",
        r"for the PAST.*\nIt shows.*\nrun .*\nlevel +verified",
        "mirror is sound at size",
        "verified → replicated",
    ):
        assert re.search(expected, shown), expected
    digests = re.findall(r"state digest +(\S+)", shown)
    assert (len(digests), len(set(digests))) == (3, 1)


def test_the_python_guide_in_a_project_with_its_own_api_cli_and_migrations(follow, tmp_path):
    for own in ("api", "cli", "migrations"):
        (tmp_path / own).mkdir()
        (tmp_path / own / "__init__.py").write_text("raise ImportError('this is the project, not the ledger')")
    script = "".join(blocks("docs/python.md", "python"))
    shown = follow([sys.executable, "-c"], script)
    for expected in (
        "recorded at index",
        "level replicated rank 1",
        "sha256:afae1abe",
        "proved replicated",
        "certified replicated 1",
        "audited",
        "mirrored",
    ):
        assert expected in shown
    (tmp_path / "guide.py").write_text(script + "kiledger.adit\n")
    # From the checkout, mypy is strict and reuses the cache of `make lint`.
    typing = [sys.executable, "-m", "mypy", tmp_path / "guide.py"]
    faults = subprocess.run(typing, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()[:-1]
    assert len(faults) == 1 and 'has no attribute "adit"' in faults[0], faults


def test_every_public_name_is_documented():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in kiledger.__all__ if not re.search(rf"`{name}[`(]", text)] == []


def test_every_command_is_documented():
    assert any("audit" in section for section in SECTIONS.values())
    text = (ROOT / "docs/commands.md").read_text()
    assert [name for section in SECTIONS.values() for name in section if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?://|#)([^)#]+)", page.read_text())
    assert targets or page.name != "README.md"
    assert [target for target in targets if not (page.parent / target).exists()] == []
