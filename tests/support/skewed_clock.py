"""Running this file puts the ledger's wall clock ahead, by the number of days in the file that SKEW_FILE names."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from ledger import times


class Skewed(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(days=float(Path(os.environ["SKEW_FILE"]).read_text()))


times.datetime = Skewed
