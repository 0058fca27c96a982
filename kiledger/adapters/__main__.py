"""`python FOLDER NAME …` starts the adapter of that name, or one of the processes that an adapter needs."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    # Python searches this folder first, where `kernelbench` would hide the real one.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    # The real `kiledger` package needs libraries that a harness's environment lacks, so an empty one stands in.
    sys.modules.setdefault("kiledger", ModuleType("kiledger")).__path__ = [str(folder.parent)]
    import_module(f"kiledger.adapters.{sys.argv.pop(1).replace('-', '_')}").main()
