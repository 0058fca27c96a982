"""Asking `nvidia-smi` or `rocm-smi` which GPU a harness would use, and whether anything disturbs it.

Only `probe` runs a program. Every rule is a function of the `Probe` that it returns.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from kiledger.harness.hardware import other_hardware
from ledger.errors import Unavailable
from ledger.manifests.benchmarks import DeviceSettings, ExecutionEnvironment, Hardware, Software
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest

# Without persistence mode, each call starts the driver, which takes seconds for each GPU.
TIME_LIMIT_S: Final = 60
_MAX_TEXT: Final = 80  # of one value, so that it fits any member of a manifest
_MAX_ERROR_TEXT: Final = 300


class Probe(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One GPU at one moment. None means that the tool does not say.

    A probe is published, so it holds nothing that identifies a machine, a user or a process.
    """

    vendor: str
    name: str  # as the driver gives it
    architecture: str | None = None
    # The part of the GPU that a harness gets, such as `MIG 3g.40gb` or `CPX`. None for the whole GPU.
    partition: str | None = None
    memory_bytes: int | None = None
    installed_gpus: int = 1
    driver: str | None = None
    persistence_mode: bool | None = None
    ecc_enabled: bool | None = None
    power_limit_watts: float | None = None
    # On the whole GPU, since its partitions share their clocks and their power.
    compute_processes: int = 0
    # These three leave out what the tool does not say.
    throttling: dict[str, bool] = {}
    throttled_us: dict[str, int] = {}
    uncorrected_ecc_errors: dict[str, int] = {}


Tool = Callable[..., str]
Row = Mapping[str, str]


def probe(variables: Mapping[str, str]) -> Probe | None:
    """The first GPU that a program with these variables sees. None if no tool is installed, or all GPUs are hidden."""
    for name, read in (("nvidia-smi", _probe_nvidia), ("rocm-smi", _probe_amd)):
        if path := shutil.which(name, path=variables.get("PATH", "")):
            return read(partial(_run, path, variables), variables)
    return None


def _run(path: str, variables: Mapping[str, str], *arguments: str) -> str:
    name = Path(path).name
    try:
        process = subprocess.Popen(
            [path, *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as cause:
        raise _failed(name, f"could not be started: {cause.strerror}") from cause
    try:
        text, _ = process.communicate(timeout=TIME_LIMIT_S)
    except subprocess.TimeoutExpired:
        raise _failed(name, f"did not answer within {TIME_LIMIT_S} s; check the GPU and its driver") from None
    finally:
        # A tool that is stuck inside the driver cannot be killed, and `subprocess.run` would wait for it for ever.
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
    if process.returncode:
        raise _failed(name, f"exited with {process.returncode}: {_last_line(text)}")
    return text


def _failed(tool: str, why: str) -> Unavailable:
    return Unavailable("PROBE_FAILED", tool, why)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:_MAX_ERROR_TEXT] or "it printed nothing"


def _known(row: Row) -> Row:
    """The tools have many words for a value that they lack. Most are in brackets, such as `[Not Supported]`."""
    values = {field: value.strip()[:_MAX_TEXT] for field, value in row.items()}
    lacking = re.compile(r"(\[.*|N/A.*|Not Supported|Unknown( Error)?|)", re.IGNORECASE)
    return {field: value for field, value in values.items() if not lacking.fullmatch(value)}


def _number(row: Row, field: str) -> float | None:
    found = re.match(r"[0-9]{1,15}(\.[0-9]+)?", row.get(field, ""))
    return float(found[0]) if found else None


def _visible(value: str) -> list[str]:
    """The devices that a variable such as CUDA_VISIBLE_DEVICES lists. `-1` and an empty entry end the list."""
    devices: list[str] = []
    for device in map(str.strip, value.split(",")):
        if device in ("", "-1"):
            break
        devices.append(device)
    return devices


def _select(gpus: Sequence[Row], device: str, *, tool: str, variable: str) -> Row:
    """`device` is a position among the GPUs, or enough of a UUID to tell one from the rest."""
    matching = [gpu for at, gpu in enumerate(gpus) if device == str(at) or gpu.get("uuid", "").startswith(device)]
    if len(matching) != 1:
        raise _failed(tool, f"{variable} names {device}, which is not exactly one of the GPUs found; correct it")
    return matching[0]


# NVIDIA

# The software power cap is not among these: any kernel that keeps a GPU busy reaches it.
_THROTTLES: Final = {
    "hardwareThermal": ("hw_thermal_slowdown", "hardware thermal throttling"),
    "softwareThermal": ("sw_thermal_slowdown", "software thermal throttling"),
    "powerBrake": ("hw_power_brake_slowdown", "power-brake throttling"),
}
# The volatile count restarts when the driver unloads, as it may after a harness. Some GPUs keep no other.
_ECC_COUNTS: Final = {kind: f"ecc.errors.uncorrected.{kind}.total" for kind in ("volatile", "aggregate")}
_NVIDIA_FIELDS: Final = (
    *("uuid", "name", "driver_version", "compute_cap", "memory.total", "mig.mode.current"),
    *("persistence_mode", "ecc.mode.current", "power.limit"),
    *_ECC_COUNTS.values(),
    *(f"clocks_event_reasons{kind}.{reason}" for kind in ("", "_counters") for reason, _ in _THROTTLES.values()),
)
_CSV: Final = "--format=csv,noheader,nounits"
_SWITCH: Final = {"Enabled": True, "Disabled": False}


def _probe_nvidia(smi: Tool, variables: Mapping[str, str]) -> Probe | None:
    devices = _visible(variables.get("CUDA_VISIBLE_DEVICES", "0"))
    if not devices:
        return None
    gpus, device, partition = _query_gpus(smi), devices[0], None
    if device.startswith("MIG-"):
        device, partition = _mig_slice(smi("-L"), device)
    gpu = _select(gpus, device, tool="nvidia-smi", variable="CUDA_VISIBLE_DEVICES")
    if not partition and gpu.get("mig.mode.current") == "Enabled":  # CUDA then uses the GPU's first slice
        _, partition = _mig_slice(smi("-L"), gpu["uuid"])
    processes = smi("--query-compute-apps=gpu_uuid", _CSV).split().count(gpu["uuid"])
    return replace(_read_nvidia(gpu, partition), installed_gpus=len(gpus), compute_processes=processes)


def _query_gpus(smi: Tool) -> list[Row]:
    asked = {field: field for field in _NVIDIA_FIELDS}
    try:
        text = smi(f"--query-gpu={','.join(asked.values())}", _CSV)
    except Unavailable as error:
        # One unknown field spoils the whole query, so an older driver is asked only for what its help lists.
        if not error.why.startswith("exited"):
            raise
        asked = _supported_fields(smi("--help-query-gpu"))
        if "uuid" not in asked:
            raise
        text = smi(f"--query-gpu={','.join(asked.values())}", _CSV)
    lines = (line.split(",") for line in text.splitlines())  # warnings may stand among the rows
    rows = (_known(dict(zip(asked, values, strict=True))) for values in lines if len(values) == len(asked))
    gpus = [row for row in rows if "uuid" in row]
    if not gpus:
        raise _failed("nvidia-smi", f"found no GPU: {_last_line(text)}")
    return gpus


def _supported_fields(help_text: str) -> dict[str, str]:
    """Each field that the driver has, with the driver's name for it. Driver 535 renamed the throttle reasons."""
    return {
        field: name
        for field in _NVIDIA_FIELDS
        for name in (field.replace("clocks_event_reasons", "clocks_throttle_reasons"), field)
        if f'"{name}"' in help_text
    }


def _mig_slice(listing: str, uuid: str) -> tuple[str, str]:
    """The GPU and the profile of the slice with this UUID, or of the first slice of the GPU with this UUID."""
    parent = ""
    for profile, listed in re.findall(r"^\s*(?:GPU [0-9]+:|(MIG \S{1,30})).*\(UUID: (\S+)\)", listing, re.MULTILINE):
        if not profile:
            parent = listed
        elif uuid == parent or listed.startswith(uuid):
            return parent, profile
    raise _failed("nvidia-smi", f"lists no MIG slice for {uuid}; set CUDA_VISIBLE_DEVICES to one from `nvidia-smi -L`")


def _read_nvidia(gpu: Row, partition: str | None) -> Probe:
    if "name" not in gpu:
        raise _failed("nvidia-smi", "does not give the GPU's name; check the GPU and its driver")
    capability = re.fullmatch(r"([0-9]+)\.([0-9])", gpu.get("compute_cap", ""))
    mebibytes = None if partition else _number(gpu, "memory.total")  # the figure is the whole GPU's
    states = {kind: gpu.get(f"clocks_event_reasons.{reason}") for kind, (reason, _) in _THROTTLES.items()}
    counters = {kind: f"clocks_event_reasons_counters.{reason}" for kind, (reason, _) in _THROTTLES.items()}
    return Probe(
        vendor="nvidia",
        name=gpu["name"],
        architecture=f"sm_{capability[1]}{capability[2]}" if capability else None,
        partition=partition,
        memory_bytes=int(mebibytes * 2**20) if mebibytes else None,
        driver=gpu.get("driver_version"),
        persistence_mode=_SWITCH.get(gpu.get("persistence_mode", "")),
        ecc_enabled=_SWITCH.get(gpu.get("ecc.mode.current", "")),
        power_limit_watts=_number(gpu, "power.limit") or None,
        throttling={kind: state == "Active" for kind, state in states.items() if state},
        throttled_us=_counts(gpu, counters),
        uncorrected_ecc_errors=_counts(gpu, _ECC_COUNTS),
    )


def _counts(gpu: Row, fields: Mapping[str, str]) -> dict[str, int]:
    return {kind: int(count) for kind, field in fields.items() if (count := _number(gpu, field)) is not None}


# AMD. Throttling and ECC errors are not read.

_AMD_QUERY: Final = (
    *("--showid", "--showuniqueid", "--showproductname", "--showdriverversion", "--showmaxpower"),
    *("--showmeminfo", "vram", "--json"),
)
# `rocm-smi` takes names from a list on the machine, which often lacks the newer GPUs. The second id is in a VM.
_INSTINCT_IDS: Final = {"MI300X": ("0x74a1", "0x74b5"), "MI325X": ("0x74a5", "0x74b9"), "MI355X": ("0x75a3", "0x75b3")}


def _probe_amd(smi: Tool, variables: Mapping[str, str]) -> Probe | None:
    # ROCR_VISIBLE_DEVICES narrows the GPUs first. HIP then counts among those, and also obeys CUDA's variable.
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in variables else "CUDA_VISIBLE_DEVICES"
    filters = {name: _visible(variables[name]) for name in ("ROCR_VISIBLE_DEVICES", hip) if name in variables}
    if not all(filters.values()):
        return None
    text = smi(*_AMD_QUERY)
    sections = _amd_sections(text)
    installed = visible = _amd_cards(sections)
    if not installed:
        raise _failed("rocm-smi", f"found no GPU: {_last_line(text)}")
    for variable, devices in filters.items():
        visible = [_select(visible, device, tool="rocm-smi", variable=variable) for device in devices]
    card = visible[0]
    found = _read_amd(card)
    if _architecture(found).startswith(("gfx94", "gfx95")):  # older GPUs have no partitions, nor their tools the flag
        modes = _amd_sections(smi("--showcomputepartition", "--json"))
        found = replace(found, partition=_amd_partition(modes, card["card"]))
    users = re.findall(r"DRM device\(s\):\n([0-9 \n]+)", smi("--showpidgpus"))  # this flag prints no JSON
    return replace(
        found,
        driver=sections.get("system", {}).get("driver version"),
        installed_gpus=len(installed),
        compute_processes=sum(card["card"].removeprefix("card") in cards.split() for cards in users),
    )


def _amd_sections(text: str) -> dict[str, Row]:
    """Warnings may surround the JSON, and the case of its names differs between releases."""
    try:
        document, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return {}
    return {
        section: _known({name.lower(): str(value) for name, value in members.items()})
        for section, members in document.items()
        if isinstance(members, dict)
    }


def _amd_cards(sections: Mapping[str, Row]) -> list[Row]:
    """In the order in which ROCm numbers them, which is by node."""
    cards: list[Row] = [
        {**members, "card": section, "uuid": "GPU-" + members.get("unique id", "").removeprefix("0x").zfill(16)}
        for section, members in sections.items()
        if re.fullmatch(r"card[0-9]{1,4}", section)
    ]
    return sorted(cards, key=lambda card: (_number(card, "node id") or 0, int(card["card"].removeprefix("card"))))


def _amd_partition(sections: Mapping[str, Row], card: str) -> str | None:
    """SPX is the whole GPU. Only the first partition of a GPU may state the mode, so the other cards speak for it."""
    modes = {name: members["compute partition"] for name, members in sections.items() if "compute partition" in members}
    candidates = [modes[card]] if card in modes else modes.values()
    return next((mode for mode in candidates if mode != "SPX"), None)


def _read_amd(card: Row) -> Probe:
    device_id = card.get("device id") or card.get("gpu id")
    by_id = (f"AMD Instinct {model}" for model, ids in _INSTINCT_IDS.items() if device_id in ids)
    name = next(by_id, None) or card.get("card series") or card.get("device name")
    if not name:
        raise _failed("rocm-smi", "does not give the GPU's name; upgrade ROCm")
    version = card.get("gfx version", "")
    return Probe(
        vendor="amd",
        name=name,
        architecture=version if re.fullmatch(r"gfx[0-9a-f]+", version) else None,
        memory_bytes=int(_number(card, "vram total memory (b)") or 0) or None,
        power_limit_watts=_number(card, "max graphics package power (w)") or None,
    )


# Environments

# What follows the model in a name such as `NVIDIA A100-SXM4-80GB`. KernelIndex calls it the form factor.
_VARIANT: Final = r"(?:[ -]?(?:PCIE|SXM[0-9]?|NVL|[0-9]+GB|HBM[0-9]E?))+"
_NVIDIA_NAME = re.compile(rf"(?:NVIDIA |Tesla )*([A-Z]{{1,2}}[0-9]+[A-Z]?)(?:[ -]({_VARIANT}))?", re.IGNORECASE)
# A name such as `Instinct MI250X / MI250` leaves the model open.
_INSTINCT_NAME = re.compile(r"Instinct (MI[0-9]+[A-Z]?)\b(?! ?/)", re.IGNORECASE)
# The driver's names for these SXM modules do not say SXM.
_SXM_MODULES: Final = {"NVIDIA H100 80GB HBM3": "SXM5", "NVIDIA H200": "SXM5", "NVIDIA B200": "SXM6"}
# Old NVIDIA drivers give no architecture, and some releases of `rocm-smi` misprint it (gfx9010 for gfx90a).
_ARCHITECTURES: Final = {
    model: architecture
    for architecture, models in {
        "sm_70": "V100",
        "sm_75": "T4",
        "sm_80": "A100 A30",
        "sm_86": "A10 A10G A40",
        "gfx908": "MI100",
        "gfx90a": "MI210 MI250 MI250X",
        "gfx942": "MI300A MI300X MI308X MI325X",
        "gfx950": "MI350X MI355X",
    }.items()
    for model in models.split()
}


def environment_of(probe: Probe) -> Manifest:
    """This GPU in KernelIndex's usual words. It holds nothing that changes with the load."""
    return environments_of(probe)[0]


def environments_of(probe: Probe) -> list[Manifest]:
    """The same environment in each true spelling, most usual first, since a rerun must match a run's words exactly."""
    product, variant = _product_and_variant(probe)
    socket = _socket(probe)
    form = socket and socket.rstrip("0123456789")
    spellings = [(product, variant), *((product, each) for each in (form, socket) if each)]
    if form and not probe.partition:
        spellings.append((f"{product} {form}", None))
    return [_environment(probe, *spelling) for spelling in dict.fromkeys(spellings)]


def _product_and_variant(probe: Probe) -> tuple[str, str | None]:
    product, variant = probe.name, None
    if probe.vendor == "amd":
        if instinct := _INSTINCT_NAME.search(product):
            product = f"AMD Instinct {instinct[1].upper()}"
    elif parts := _NVIDIA_NAME.fullmatch(product):
        product, variant = f"NVIDIA {parts[1]}", parts[2]
    elif not product.startswith("NVIDIA"):  # as older drivers print it
        product = f"NVIDIA {product}"
    # The partition is part of the product, because every run states a product, and few state anything finer.
    # The variant is then left out, since it may give the whole GPU's memory.
    return (f"{product} {probe.partition}", None) if probe.partition else (product, variant)


def _socket(probe: Probe) -> str | None:
    found = re.search(r"\b(PCIE|SXM[0-9]?|NVL)\b", probe.name.upper())
    return found[0].replace("PCIE", "PCIe") if found else _SXM_MODULES.get(probe.name)


def _architecture(probe: Probe) -> str:
    product, _ = _product_and_variant(replace(probe, partition=None))
    return _ARCHITECTURES.get(product.split()[-1]) or probe.architecture or "unknown"


def _environment(probe: Probe, product: str, form_factor: str | None) -> Manifest:
    hardware = Hardware(
        vendor=probe.vendor, product=product, architecture=_architecture(probe), form_factor=form_factor, count=1
    )
    # A harness reports the driver's name, and in `NVIDIA GH200 480GB` the size is not the GPU's.
    if not other_hardware(
        [_with_size(product, probe.name)], sized := replace(hardware, memory_bytes=probe.memory_bytes)
    ):
        hardware = sized
    settings = DeviceSettings(
        persistence_mode=probe.persistence_mode,
        power_limit_watts=probe.power_limit_watts,
        ecc_enabled=probe.ecc_enabled,
    )
    spec = ExecutionEnvironment(hardware=hardware, software=Software(driver=probe.driver), settings=settings)
    title = f"{product} {form_factor or ''}".strip()
    metadata = {"name": "-".join(["probed", *re.findall(r"[a-z0-9]+", title.lower())]), "title": title}
    members = msgspec.to_builtins(spec)
    return parse_manifest(
        {"apiVersion": API_VERSION, "kind": "ExecutionEnvironment", "metadata": metadata, "spec": members}, "the probe"
    )


def _with_size(product: str, name: str) -> str:
    """The product, followed by the memory size that the driver's name gives, if it gives one."""
    return " ".join([product, *re.findall(r"[0-9]+GB", name)])


def contradictions(probe: Probe, environment: Manifest) -> list[str]:
    """How the environment names other hardware than was found. What only one side states is no contradiction."""
    stated = environment.spec_as(ExecutionEnvironment).hardware
    if stated.architecture == "cpu":
        return []
    sentences = []
    if stated.vendor not in (probe.vendor, "unknown"):
        sentences.append(f"the environment states the vendor {stated.vendor}, but this GPU's is {probe.vendor}")
    if re.fullmatch(_VARIANT, stated.form_factor or "", re.IGNORECASE):  # `80GB HBM3` tells the socket and the size
        stated = replace(stated, product=f"{stated.product} {stated.form_factor}")
    names = _comparable_names(probe)
    if other_hardware(names, stated) == names:
        size = f" with {stated.memory_bytes / 2**30:.0f} GiB" if stated.memory_bytes else ""
        sentences.append(f"the environment states {stated.product}{size}, but this GPU is {names[0]}")
    architecture = _architecture(probe)
    spellings = (architecture, f"{architecture}a", f"{architecture}f", "unknown")  # sm_90a is a target for sm_90
    if architecture != "unknown" and stated.architecture not in spellings:
        sentences.append(
            f"the environment states the architecture {stated.architecture}, but this GPU's is {architecture}"
        )
    if (stated.count or 1) > probe.installed_gpus:
        sentences.append(f"the environment states {stated.count} GPUs, but this machine has {probe.installed_gpus}")
    return sentences


def _comparable_names(probe: Probe) -> list[str]:
    """The GPU with the memory size that was found, and with the size in its name. Either is true of it."""
    product, _ = _product_and_variant(probe)
    name = f"{product} {_socket(probe) or ''}".strip()
    if probe.partition or not probe.memory_bytes:
        return [name if probe.partition else _with_size(name, probe.name)]
    names = [f"{name} {round(probe.memory_bytes / 2**30)}GB", _with_size(name, probe.name)]
    return [each for each in names if each != name]


def disturbances(before: Probe, after: Probe) -> list[str]:
    """What may have spoiled a measurement between two probes, both taken while no harness ran."""
    sentences = []
    if processes := max(before.compute_processes, after.compute_processes):
        others = "another process was" if processes == 1 else f"{processes} other processes were"
        sentences.append(f"{others} using the GPU")
    for kind, (_, words) in _THROTTLES.items():
        active = before.throttling.get(kind) or after.throttling.get(kind)
        if active or _rise(before.throttled_us, after.throttled_us, kind):
            sentences.append(f"the GPU was slowed by {words}")
    if errors := max(_rise(before.uncorrected_ecc_errors, after.uncorrected_ecc_errors, kind) for kind in _ECC_COUNTS):
        sentences.append(f"the GPU's memory had {errors} new uncorrected ECC error{'s' * (errors > 1)}")
    return sentences


def _rise(before: Mapping[str, int], after: Mapping[str, int], kind: str) -> int:
    return max(after[kind] - before[kind], 0) if kind in before and kind in after else 0
