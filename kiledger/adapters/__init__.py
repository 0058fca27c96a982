"""Adapters that answer a rerun request with a real harness, and the referee that they share.

This code runs in the harness's own Python environment, which has PyTorch and need not have kiledger. So it imports
nothing of ours from outside this package, and it keeps to Python 3.10.
"""

from pathlib import Path
from typing import Final

# `python FOLDER NAME …` starts an adapter with any interpreter.
FOLDER: Final = Path(__file__).resolve().parent
NAMES: Final = ("kernelbench", "gpumode", "sol-execbench", "flashinfer-bench")
