"""For worker processes."""

import os
import threading
from multiprocessing import parent_process


def exit_with_parent() -> None:
    """Do not outlive a parent that is killed outright, holding its port or its memory."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
