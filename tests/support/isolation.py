"""Whether this machine can isolate."""

import os

import pytest

from kiledger.runner.isolation import Isolation, require_isolation
from ledger.errors import Unavailable


def _lack():
    try:
        require_isolation(Isolation())
    except Unavailable as lack:
        return lack.why
    return ""


needs_sandbox = pytest.mark.skipif(bool(_lack()), reason=f"no sandbox: {_lack()}")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
