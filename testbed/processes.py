"""Finding a process's descendants and sockets, and hanging them all with SIGSTOP. Linux only."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path


class Freezer:
    """Remembers what it stopped, so that `thaw` reaches even the children of a parent that has died since."""

    def __init__(self) -> None:
        self._stopped: list[int] = []

    def freeze(self, root: int) -> None:
        """Stop a process and its descendants. One may fork before its signal arrives, so repeat until none runs."""
        while running := [pid for pid in process_tree(root) if _is_running(pid)]:
            for pid in running:
                if pid not in self._stopped:
                    self._stopped.append(pid)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
            time.sleep(0.002)

    def thaw(self) -> None:
        while self._stopped:
            with suppress(ProcessLookupError):
                os.kill(self._stopped[-1], signal.SIGCONT)
            self._stopped.pop()


def process_tree(pid: int) -> list[int]:
    """A process and all its descendants, parents first."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(folder.name)] = int(_status(folder)[1])
    tree = [pid]
    for member in tree:
        tree += [child for child, parent in parents.items() if parent == member]
    return tree


def local_ports(root: int) -> set[int]:
    """The local ports of the IPv4 TCP sockets that a process and its descendants hold."""
    held = set()
    for pid in process_tree(root):
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(OSError):
                held.add(str(descriptor.readlink()))
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {int(fields[1].partition(":")[2], 16) for fields in sockets if f"socket:[{fields[9]}]" in held}


def _is_running(pid: int) -> bool:
    try:
        return _status(Path(f"/proc/{pid}"))[0] not in "TtZX"  # stopped, traced, or dead
    except OSError:
        return False


def _status(folder: Path) -> list[str]:
    """The fields of /proc/PID/stat, beginning with the process's state."""
    return (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()
