"""The demo, from a built wheel and from a git URL, outside the checkout."""

import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.servers import Server
from tests.support.shared import PAGES, ROOT


def run(*command, cwd):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves_the_demo(tmp_path, source):
    copy, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".demo", ".*_cache", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", cwd=copy)
        package = next((tmp_path / "dist").glob("*.whl"))
    else:
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-m", "t"],
        ):
            run("git", *arguments, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", venv, cwd=tmp_path)
    run(venv / "bin/pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", package, cwd=tmp_path)
    shutil.rmtree(copy)
    with Server(tmp_path / "demo", None, "--demo", launcher=[str(venv / "bin/kiledger")]) as server:
        views = {view["digest"]: view for view in httpx.get(f"{server.url}/v1/runs").json()["items"]}
        for digest in PAGES.values():
            real = views.pop(digest)
            assert (real["evidence"]["level"], real["counts"]["events"]) == ("reported", 1)
        ((digest, fiction),) = views.items()
        assert "FICTIONAL" in fiction["identity"]["title"]
        history = httpx.get(f"{server.url}/v1/runs/{digest}/history").json()["items"]
        assert [item["level"] for item in history if item["type"] == "attestation.filed"] == ["reported"] * 3
        assert [item["level"] for item in history if item["type"] == "rerun.completed"] == ["verified", "replicated"]
        assert "197.7 µs" in run(venv / "bin/kiledger", "show", "afae1abe", "--url", server.url, cwd=tmp_path)
