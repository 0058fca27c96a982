"""How the referee ends a kernel's process that does not end by itself."""

import signal
import subprocess
import sys
from multiprocessing import Pipe

import pytest

pytest.importorskip("torch", reason="PyTorch is not installed")

from kiledger.adapters import kernel_process

# It reports SIGTERM and stays, so only SIGKILL ends it before its time.
STUBBORN = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM", flush=True))
print("ready", flush=True)
time.sleep(20)
"""


def test_stop_sends_sigterm_before_sigkill(monkeypatch):
    """After SIGKILL alone, `isolate` could not end what the kernel has left running."""
    monkeypatch.setattr(kernel_process, "_EXIT_WAIT_S", 1)
    ours, theirs = Pipe()
    with theirs, subprocess.Popen([sys.executable, "-S", "-c", STUBBORN], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        kernel_process.KernelProcess(process, ours, process.stdout).stop()
        assert (process.stdout.read(), process.returncode) == (b"SIGTERM\n", -signal.SIGKILL)
