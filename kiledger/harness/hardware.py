"""Whether a device, as a harness names it or an operator sets it, is what a manifest states."""

import re
from collections.abc import Iterable
from typing import Final

import msgspec

from ledger.manifests.benchmarks import BenchmarkProtocol, ExecutionEnvironment, Hardware

_BRANDS: Final = frozenset({"NVIDIA", "TESLA", "GEFORCE", "AMD", "INSTINCT"})
_VIRTUAL_FUNCTION: Final = "VF"  # the same device, as a virtual machine sees it
_FORM = re.compile(r"(PCIE|SXM|NVL|OAM)[0-9]*")
_MEMORY = re.compile(r"([0-9]{1,4})GB")
_MEMORY_TYPE = re.compile(r"HBM[0-9]*E?")
# Names round the size, and drivers keep some of it back.
_MEMORY_SLACK: Final = 0.15


class _Device(msgspec.Struct):
    model: str = ""
    form: str | None = None
    memory_bytes: int | None = None


def other_hardware(names: Iterable[str], stated: Hardware) -> list[str]:
    """The names that contradict the manifest. What only one side mentions is no contradiction."""
    wanted = _parse(stated.product)
    if form := _FORM.match((stated.form_factor or "").upper()):
        wanted.form = form[1]
    wanted.memory_bytes = stated.memory_bytes or wanted.memory_bytes
    return [name for name in names if not _fits(_parse(name), wanted)]


def describe_hardware(stated: Hardware) -> str:
    form = stated.form_factor or ""
    return f"{stated.product} {form}" if _FORM.match(form.upper()) else stated.product


def policy_breaches(protocol: BenchmarkProtocol, environment: ExecutionEnvironment) -> list[str]:
    """The device's settings that the protocol rules out. What only one of them states is no contradiction."""
    wanted, found = protocol.device_policy, environment.settings
    members = wanted.__struct_fields__ if wanted and found else ()
    pairs = ((member.replace("_", " "), getattr(wanted, member), getattr(found, member)) for member in members)
    return [
        f"the environment states {name} {stated}, but the protocol asks for {asked}".lower()
        for name, asked, stated in pairs
        if None not in (asked, stated) and asked != stated
    ]


def _parse(name: str) -> _Device:
    device, words = _Device(), re.findall(r"[A-Z0-9]+", name.upper())
    for word in words:
        if form := _FORM.fullmatch(word):
            device.form = form[1]
        elif memory := _MEMORY.fullmatch(word):
            device.memory_bytes = int(memory[1]) * 2**30
        elif word not in _BRANDS and word != _VIRTUAL_FUNCTION and not _MEMORY_TYPE.fullmatch(word):
            device.model += word
    if device.model == "H100" and "HBM3" in words:  # the driver's name for the SXM part does not say SXM
        device.form = device.form or "SXM"
    return device


def _fits(found: _Device, wanted: _Device) -> bool:
    if found.model != wanted.model or (found.form and wanted.form and found.form != wanted.form):
        return False
    if found.memory_bytes and wanted.memory_bytes:
        return abs(found.memory_bytes / wanted.memory_bytes - 1) <= _MEMORY_SLACK
    return True
