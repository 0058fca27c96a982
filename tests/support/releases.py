"""Earlier releases, taken from the repository's history so that they can run beside this version."""

import os
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

COMMITS = {"1.0": "3c8712e", "1.1": "da09719"}


class Release:
    def __init__(self, version, folder):
        commit = COMMITS[version]
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
        if archive.returncode:
            pytest.skip(f"this checkout lacks the commit {commit} of an earlier release")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        self.variables, self._folder = {"PYTHONPATH": str(folder)}, folder

    def __call__(self, *arguments, code=0):
        """Runs its `kiledger`, and gives all that it printed."""
        command = [sys.executable, "-m", "cli", *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | self.variables, cwd=self._folder, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr
