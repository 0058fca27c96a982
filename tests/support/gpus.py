"""Stand-ins for `nvidia-smi` and `rocm-smi`: programs in a folder, which a test puts on PATH.

smi = NvidiaSmi(tmp_path / "bin")          # an idle H100; needs no sample data
smi = NvidiaSmi(folder, capture="h200")    # answers as a real machine did
probe(smi.variables)                       # or kiledger(..., env=smi.variables)
smi.set({THERMAL: "Active"})               # from now on
smi.set({PROCESSES: 1}, probes=[2])        # only in the second probe, counted from the start
"""

import json
import os
import re
import sys

from tests.support.shared import DATA

THERMAL = "clocks_event_reasons.hw_thermal_slowdown"
THERMAL_US = "clocks_event_reasons_counters.hw_thermal_slowdown"
ECC_ERRORS = "ecc.errors.uncorrected.volatile.total"
PROCESSES = "processes"  # not a field of the real tool: the number of rows in --query-compute-apps

_REASONS = ("sw_power_cap", "sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
H100 = {
    "uuid": "GPU-5eed0000-0000-0000-0000-000000000000",
    "name": "NVIDIA H100 80GB HBM3",
    "driver_version": "580.10",
    "compute_cap": "9.0",
    "memory.total": "81559 MiB",
    "mig.mode.current": "Disabled",
    "persistence_mode": "Enabled",
    "ecc.mode.current": "Enabled",
    "power.limit": "700.00 W",
    ECC_ERRORS: "0",
    "ecc.errors.uncorrected.aggregate.total": "0",
    **{f"clocks_event_reasons.{reason}": "Not Active" for reason in _REASONS},
    **{f"clocks_event_reasons_counters.{reason}": "0 us" for reason in _REASONS},
    PROCESSES: 0,
}

_NVIDIA_SMI = r"""
import json, pathlib, sys
here = pathlib.Path(sys.argv[0]).parent
state = json.loads((here / "nvidia.json").read_text())
gpus, counter = state["gpus"], here / "probes"
flag, _, asked = sys.argv[1].partition("=")
number = len(counter.read_text()) + 1
for change in state["changes"]:
    if change["probes"] is None or number in change["probes"]:
        gpus[change["gpu"]].update(change["fields"])

if flag == "--help-query-gpu":
    print(state["help"] or "\n".join(f'"{field}"' for field in gpus[0]))
elif flag == "-L":
    print(state["listing"] or "\n".join(f"GPU {at}: {g['name']} (UUID: {g['uuid']})" for at, g in enumerate(gpus)))
elif flag == "--query-gpu":
    assert sys.argv[2:] == ["--format=csv,noheader,nounits"]
    for field in asked.split(","):
        if field not in gpus[0]:
            print(f'Field "{field}" is not a valid field to query.\n')
            sys.exit(2)
    for gpu in gpus:
        values = (gpu[field] for field in asked.split(","))
        print(", ".join(value.removesuffix(" MiB").removesuffix(" W").removesuffix(" us") for value in values))
else:
    assert sys.argv[1:] == ["--query-compute-apps=gpu_uuid", "--format=csv,noheader,nounits"]
    counter.write_text("." * number)  # this is a probe's last question
    for gpu in gpus:
        print((gpu["uuid"] + "\n") * gpu["processes"], end="")
"""

_ROCM_SMI = r"""
import json, pathlib, sys
state = json.loads((pathlib.Path(sys.argv[0]).parent / "rocm.json").read_text())
if "--showpidgpus" in sys.argv:
    print("==== GPUs Indexed by PID ====")
    for pid, cards in enumerate(state["processes"], 4000):
        print(f"PID {pid} is using {len(cards)} DRM device(s)" + ":\n" * bool(cards) + " ".join(map(str, cards)))
    print("====")
else:
    print("WARNING: the GPUs are in a low-power state", file=sys.stderr)
    modes = "--showcomputepartition" in sys.argv
    cards = [{k: v for k, v in card.items() if (k == "Compute Partition") == modes} for card in state["cards"]]
    print(json.dumps({**{f"card{at}": card for at, card in enumerate(cards)}, "system": {"Driver version": "6.10.5"}}))
"""


def install(folder, name, source):
    """Write a Python program into the folder. Returns variables with which it is the first of its name on PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{source}")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


class NvidiaSmi:
    """`gpus` holds each GPU's fields. `capture` is part of a file's name, and `state` is `idle` or `load`."""

    def __init__(self, folder, *gpus, capture=None, state="idle", listing=None):
        self._folder = folder
        self._state = {"gpus": list(gpus) or [H100], "help": None, "listing": listing, "changes": []}
        if capture:
            self._state |= _captured(capture, state)
        self.variables = install(folder, "nvidia-smi", _NVIDIA_SMI)
        (folder / "probes").write_text("")
        self.set({})

    def set(self, fields, *, gpu=0, probes=None):
        """Change fields from now on, or only in the probes with these numbers. The first probe is number 1."""
        self._state["changes"].append({"fields": fields, "gpu": gpu, "probes": probes and list(probes)})
        (self._folder / "nvidia.json").write_text(json.dumps(self._state))

    @property
    def probes(self):
        """How many probes have finished."""
        return len((self._folder / "probes").read_text())


def rocm_smi(folder, *cards, processes=()):
    """`processes` lists the cards that each process uses. Returns variables with no other GPU tool on PATH."""
    install(folder, "rocm-smi", _ROCM_SMI)
    (folder / "rocm.json").write_text(json.dumps({"cards": cards, "processes": processes}))
    return {"PATH": str(folder)}


def _captured(name, state):
    (path,) = (DATA / "gpu-captures").glob(f"*{name}__*.txt")
    parts = re.split(r"^#{80}\n", path.read_text(), flags=re.MULTILINE)

    def section(title):
        at = next(at for at, part in enumerate(parts) if part.startswith(f"# {title}"))
        return parts[at], parts[at + 1].strip()

    command, table = section(f"{state} :: query-gpu")
    fields = re.search(r"--query-gpu=(\S+)", command)[1].split(",")
    gpu = dict(zip(fields, table.splitlines()[1].split(", "), strict=True))
    gpu[PROCESSES] = len(section(f"{state} :: query-compute-apps")[1].splitlines()) - 1
    help_text, listing = section("capabilities :: help-query-gpu")[1], section("capabilities :: list")[1]
    return {"gpus": [gpu], "help": help_text, "listing": listing}
