"""The demo, from a built wheel and from a git URL, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import httpx
import pytest
from packaging.requirements import Requirement

from tests.support.servers import Server
from tests.support.shared import PAGES, ROOT


def run(*command, cwd):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_dependencies(package, folder, extras=()):
    """Link what the package declares that it needs, and nothing else, from this environment into `folder`."""
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            dependency = metadata.distribution(needed.name)
            for name in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
                if not (folder / name).exists():
                    (folder / name).symlink_to(dependency.locate_file(name))
            link_dependencies(dependency, folder, needed.extras)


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
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    (installed,) = venv.glob("lib/python*/site-packages")
    install = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", package]
    if source == "wheel":  # much quicker than downloading them, as the test from git does
        (described,) = (each for each in zipfile.Path(package).iterdir() if each.name.endswith(".dist-info"))
        link_dependencies(metadata.PathDistribution(described), installed)
        install.append("--no-index")
    run(*install, "-c", ROOT / "constraints.txt", cwd=tmp_path)
    shutil.rmtree(copy)
    assert {file.parent.name for file in installed.glob("*/py.typed")} >= {"keys", "kiledger", "ledger", "projections"}
    assert "--checkout" in run(venv / "bin/kiledger", "adapter", "kernelbench", "--help", cwd=tmp_path)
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
