"""Running a stranger's code so that it sees only what is named, stays within limits, and leaves nothing behind.

There are two kinds of isolation. `sandbox` uses bubblewrap, and hides every other file, process and network. `user` is
for containers that forbid namespaces: it runs the command as another user, which guards files but not the network.
"""

import ctypes
import os
import pwd
import resource
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path
from typing import Final

import msgspec
import psutil

from ledger.errors import TooLarge, Unavailable
from ledger.limits import MIB, describe_bytes

# Of /etc, only what programs need in order to start and to build. A runner's key may be kept there too.
_SYSTEM: Final = (
    *("/usr", "/bin", "/sbin", "/lib*", "/sys", "/opt/rocm*", "/opt/amdgpu", "/opt/cuda", "/opt/nvidia"),
    *("/etc/ld.so.*", "/etc/alternatives", "/etc/passwd", "/etc/group", "/etc/localtime", "/etc/os-release"),
)
_GPU_DEVICES: Final = ("/dev/nvidia*", "/dev/kfd", "/dev/dri")
_GPU_VARIABLES: Final = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_SYSTEM_PATH: Final = "/usr/local/cuda/bin:/opt/rocm/bin:/usr/local/bin:/usr/bin:/bin"
_IN_A_CONTAINER: Final = "Where namespaces are forbidden, as in many containers, run kernels as another user"
_WATCH_INTERVAL_S: Final = 0.1
_PR_SET_CHILD_SUBREAPER: Final = 36


class Limits(msgspec.Struct, frozen=True):
    memory_bytes: int = psutil.virtual_memory().total * 3 // 4
    # Threads count too. PyTorch and the compilers start several for each core.
    processes: int = 512 + 16 * (os.cpu_count() or 1)
    # For each of /tmp, /dev/shm and the folders that are named as writable.
    scratch_bytes: int = 8192 * MIB
    output_bytes: int = 16 * MIB


class Isolation(msgspec.Struct, frozen=True):
    """What the command may see, beyond the system's folders, its interpreter and the GPU."""

    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    variables: Sequence[str] = ()
    # These stay out of reach even if they lie within a folder that the command may see.
    hidden: Sequence[Path] = ()
    # With a user's name, the command runs as that user and not in a sandbox.
    user: str | None = None
    limits: Limits = Limits()


def cannot_isolate(why: str) -> Unavailable:
    return Unavailable("CANNOT_ISOLATE", "isolation", why)


def require_isolation(isolation: Isolation) -> None:
    """Raises `CANNOT_ISOLATE` unless this machine can give that isolation."""
    if sys.platform != "linux":
        raise cannot_isolate("works only on Linux")
    if isolation.user:
        _words_to_become(isolation.user, "/bin/sh", isolation)
        return
    trial = [_bubblewrap(), *sandbox_options("/bin/sh", isolation), "/bin/sh", "-c", ""]
    done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise cannot_isolate(f"{done.stderr.strip()}. {_IN_A_CONTAINER}")


def run_isolated(command: Sequence[str], isolation: Isolation) -> int:
    """The command's exit code, as a shell would give it. It shares our standard input, and we relay its output.

    This kills all descendants of the calling process when it ends, so it needs a process of its own.
    """
    if sys.platform != "linux":
        raise cannot_isolate("works only on Linux")
    program = shutil.which(command[0])
    if program is None:
        raise cannot_isolate(f"cannot run {command[0]!r}, because there is no such program")
    command = [str(Path(program).absolute()), *command[1:]]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A process that loses its parent becomes our child, so a daemon cannot slip away.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return _as_user(command, isolation, isolation.user) if isolation.user else _in_sandbox(command, isolation)


def _bubblewrap() -> str:
    if found := shutil.which("bwrap"):
        return found
    raise cannot_isolate("needs bubblewrap 0.8 or newer; install it, as with `apt install bubblewrap`")


def _in_sandbox(command: Sequence[str], isolation: Isolation) -> int:
    with tempfile.TemporaryFile() as status:
        words = [_bubblewrap(), "--json-status-fd", str(status.fileno()), *sandbox_options(command[0], isolation), "--"]
        variables = _variables(command[0], isolation, home="/tmp")
        code = _supervise([*words, *command], variables, isolation.writable, isolation.limits, (status.fileno(),))
        status.seek(0)
        if b'"exit-code"' not in status.read() and code == 1:  # bubblewrap reports one only if the command started
            raise cannot_isolate(f"bubblewrap could not start the command. {_IN_A_CONTAINER}")
    return code


def sandbox_options(program: str, isolation: Isolation) -> list[str]:
    """Later mounts lie on top of earlier ones, so the order matters."""
    options = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    options += ["--die-with-parent", "--new-session", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/tmp", "/dev/shm"):
        options += ["--size", str(isolation.limits.scratch_bytes), "--tmpfs", folder]
    for device in _matching(_GPU_DEVICES):
        options += ["--dev-bind", str(device), str(device)]
    interpreters = [*_installation_of(Path(program)), *_installation_of(Path(sys.executable))]
    system = _matching(_SYSTEM)
    readable = [*system, *(path for path in interpreters if not _is_within(path, system)), *isolation.readable]
    # A link within a folder that is mounted is there already, and only its target is needed.
    readable = [
        path.resolve() if path.is_symlink() and _is_within(path.parent, readable) else path for path in readable
    ]
    mounts = dict.fromkeys(readable, "--ro-bind") | dict.fromkeys(isolation.writable, "--bind")
    masks: list[str] = []
    for path in sorted(mounts, key=lambda path: len(path.parts)):
        options += [mounts[path], str(path), str(path)]
        for secret in (each.resolve() for each in isolation.hidden if each.exists()):
            if secret.is_relative_to(path.resolve()):
                seen_at = str(path / secret.relative_to(path.resolve()))
                is_folder = secret.is_dir()
                masks += (
                    ["--tmpfs", seen_at, "--remount-ro", seen_at] if is_folder else ["--ro-bind", os.devnull, seen_at]
                )
    # The sandbox's own root and /dev are in memory and have no size limit, so they must not be written.
    return [*options, *masks, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", _start_in(isolation, "/tmp")]


def _words_to_become(name: str, program: str, isolation: Isolation) -> list[str]:
    """The words that run a command as that user, once the user's rights are known to be narrow enough."""
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise cannot_isolate(f"there is no user {name!r}; create one that owns nothing") from None
    if user.pw_uid in (0, os.getuid()):
        raise cannot_isolate(f"needs another user than root and the runner's own, and {name} is not one")
    setpriv = shutil.which("setpriv")
    if setpriv is None or os.geteuid() != 0:
        raise cannot_isolate(f"can change to the user {name} only as root, and with util-linux's setpriv installed")
    become = [setpriv, f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups", "--no-new-privs"]
    become += ["--pdeathsig=KILL", "--"]

    def may(access: str, path: object) -> bool:
        return subprocess.run([*become, "test", access, str(path)], stdin=subprocess.DEVNULL).returncode == 0

    if not may("-x", program):
        raise cannot_isolate(f"the user {name} may not run {program}; install it where that user can reach it")
    for secret in isolation.hidden:
        if may("-x" if secret.is_dir() else "-r", secret):
            raise cannot_isolate(f"the user {name} can read {secret}; take that right away with `chmod go-rwx`")
    for path in isolation.readable:
        if may("-w", path):
            raise cannot_isolate(f"the user {name} can change {path}; give it to another owner, or use `chmod go-w`")
    return become


def _as_user(command: Sequence[str], isolation: Isolation, name: str) -> int:
    become = _words_to_become(name, command[0], isolation)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiledger-isolate-")))
        for folder in (home, *isolation.writable):
            stack.enter_context(_lent(folder, pwd.getpwnam(name).pw_uid))
        os.chdir(_start_in(isolation, str(home)))
        variables = _variables(command[0], isolation, home=str(home)) | {"USER": name}
        return _supervise([*become, *command], variables, [home, *isolation.writable], isolation.limits)


@contextmanager
def _lent(folder: Path, user_id: int) -> Iterator[None]:
    owner = folder.stat().st_uid
    os.chown(folder, user_id, -1)
    try:
        yield
    finally:
        os.chown(folder, owner, -1)


def _variables(program: str, isolation: Isolation, *, home: str) -> dict[str, str]:
    named = {name: os.environ[name] for name in (*_GPU_VARIABLES, *isolation.variables) if name in os.environ}
    path = f"{Path(program).parent}:{named.get('PATH', _SYSTEM_PATH)}"
    return {"HOME": home, "TMPDIR": home, "USER": "kernel", "LANG": "C.UTF-8", **named, "PATH": path}


def _start_in(isolation: Isolation, scratch: str) -> str:
    """The caller's working directory if the command may see it, or else a folder that it may write."""
    if _is_within(Path.cwd(), [*isolation.readable, *isolation.writable]):
        return str(Path.cwd())
    return str(next(iter(isolation.writable), scratch))


def _installation_of(program: Path) -> list[Path]:
    """A program with the links that lead to it, and for Python, its environment and the installation beneath that.

    Only the usual subfolders are taken, because people make a virtual environment of a folder that holds much else.
    """
    found, prefix = [program], program.parent.parent
    if (prefix / "conda-meta").is_dir():
        found = [prefix]
    elif program.parent.name == "bin" and any(prefix.glob("lib/python3*")):
        found = [each for name in ("bin", "lib", "lib64", "include", "pyvenv.cfg") if (each := prefix / name).exists()]
    if program.is_symlink():
        found += _installation_of(Path(os.path.normpath(program.parent / program.readlink())))
    if program.parent.name == "bin" and (prefix / "pyvenv.cfg").exists():
        settings = (line.partition("=") for line in (prefix / "pyvenv.cfg").read_text().splitlines())
        homes = [Path(value.strip()) for name, _, value in settings if name.strip() == "home"]
        found += [path for home in homes if home != program.parent for path in _installation_of(home / "python3")]
    return [path for path in found if path.exists() and not _is_within(path, [each for each in found if each != path])]


def _matching(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in map(Path, sorted(glob(pattern))) if path.exists()]  # noqa: PTH207


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _supervise(
    command: Sequence[str],
    variables: Mapping[str, str],
    folders: Sequence[Path],
    limits: Limits,
    descriptors: tuple[int, ...] = (),
) -> int:
    """Output goes through pipes, since a file's descriptor would let the command open that file again and read it."""
    process = subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=descriptors
    )
    assert process.stdout and process.stderr
    relays = {process.stdout.fileno(): sys.stdout.buffer, process.stderr.fileno(): sys.stderr.buffer}
    printed, next_look = 0, 0.0
    try:
        while relays or process.poll() is None:
            for pipe in select.select(list(relays), [], [], _WATCH_INTERVAL_S if relays else 0.005)[0]:
                if not (data := os.read(pipe, 1 << 16)):
                    del relays[pipe]
                elif (printed := printed + len(data)) > limits.output_bytes:
                    raise _over_limit(f"printed more than {describe_bytes(limits.output_bytes)}")
                else:
                    relays[pipe].write(data)
                    relays[pipe].flush()
            if process.poll() is not None:
                _kill_descendants()  # which closes the pipes that they hold
            elif time.monotonic() > next_look:
                _require_within(limits, folders)
                next_look = time.monotonic() + _WATCH_INTERVAL_S
    finally:
        _kill_descendants()
    _require_within(limits, folders)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _require_within(limits: Limits, folders: Sequence[Path]) -> None:
    """Limits are watched, not set. An address-space limit breaks CUDA, and Linux exempts root from a process limit."""
    memory = threads = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory, threads = memory + process.memory_info().rss, threads + process.num_threads()
    if threads > limits.processes:
        raise _over_limit(f"started more than {limits.processes} processes and threads")
    if memory > limits.memory_bytes:
        raise _over_limit(f"used more than {describe_bytes(limits.memory_bytes)} of memory")
    if any(bytes_under(folder) > limits.scratch_bytes for folder in folders):
        raise _over_limit(f"wrote more than {describe_bytes(limits.scratch_bytes)} to a folder")


def bytes_under(folder: Path) -> int:
    """Each entry counts for at least a block, so that a flood of empty files is noticed too."""
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(OSError):
                total += max(Path(parent, name).lstat().st_size, 4096)
    return total


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def _over_limit(what: str) -> TooLarge:
    return TooLarge("OVER_LIMIT", "the isolated command", f"{what}, so it was stopped")
