"""Makes written bytes survive a power cut. It is in `keys`, the lowest package, because key files need it too."""

import os
import sys


def flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
