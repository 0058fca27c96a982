"""Starts the adapter in kiledger/adapters/sol_execbench.py with the interpreter that runs this script."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.argv.insert(1, "sol-execbench")
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "kiledger" / "adapters"), run_name="__main__")
