"""With this folder on PYTHONPATH, the ledger's wall clock is ahead by the days that a file gives."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from ledger import times


class Skewed(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(days=float(Path(os.environ["SKEW_FILE"]).read_text()))


times.datetime = Skewed
