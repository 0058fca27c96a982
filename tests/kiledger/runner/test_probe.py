"""Probing a GPU through stand-ins for the vendors' tools, and the rules over a probe."""

from collections import Counter

import msgspec
import pytest

from cli.measuring import environment_in
from kiledger.harness.hardware import other_hardware, policy_breaches
from kiledger.runner import probe as probing
from kiledger.runner.probe import Probe, contradictions, disturbances, environment_of, environments_of, probe
from ledger.errors import Unavailable
from ledger.manifests.manifest import API_VERSION, parse_manifest
from projections.rules.verdicts import platform_differences, platform_of
from tests.support.commands import kiledger
from tests.support.gpus import ECC_ERRORS, H100, PROCESSES, THERMAL, THERMAL_US, NvidiaSmi, install, rocm_smi
from tests.support.shared import catalogue_manifests, needs_data

L4 = H100 | {"uuid": "GPU-5eed1111", "name": "NVIDIA L4", "compute_cap": "8.9", "memory.total": "23034 MiB"}
MI300X = {
    "Device ID": "0x74a1",
    "Unique ID": "0xabc",
    "Card Series": "AMD Instinct MI300X OAM",
    "GFX Version": "gfx942",
    "VRAM Total Memory (B)": str(192 * 2**30),
    "Max Graphics Package Power (W)": "750.0",
    "Compute Partition": "SPX",
}
MI100 = {"Device ID": "0x738c", "Unique ID": "0xdef", "Card series": "Arcturus GL-XL [Instinct MI100]"}


def nvidia(name, architecture="sm_90", gibibytes=80, **rest):
    return Probe(vendor="nvidia", name=name, architecture=architecture, memory_bytes=gibibytes * 2**30, **rest)


def stated(product="NVIDIA H100", **rest):
    spec = {"hardware": {"vendor": "nvidia", "product": product, "architecture": "unknown", **rest}, "software": {}}
    return parse_manifest(
        {"apiVersion": API_VERSION, "kind": "ExecutionEnvironment", "metadata": {"name": "stated"}, "spec": spec}
    )


def fits(found, original):
    return any(not platform_differences(platform_of(original.spec), each.spec) for each in environments_of(found))


def described(found):
    hardware = environment_of(found).spec.hardware
    return hardware.product, hardware.architecture, hardware.form_factor


def failure(variables):
    with pytest.raises(Unavailable) as raised:
        probe(variables)
    assert raised.value.code == "PROBE_FAILED"
    return raised.value.why


@needs_data
@pytest.mark.parametrize(
    ("capture", "hardware", "idle_processes"),
    [
        ("h100-80gb-hbm3", ("NVIDIA H100", "sm_90", "80GB HBM3"), 0),
        ("h200", ("NVIDIA H200", "sm_90", None), 0),
        ("h100-mig", ("NVIDIA H100 MIG 3g.40gb", "sm_90", None), 0),
        ("rtx-4080-super", ("NVIDIA GeForce RTX 4080 SUPER", "sm_89", None), 1),
    ],
)
def test_real_machines(tmp_path, capture, hardware, idle_processes):
    idle, busy = (probe(NvidiaSmi(tmp_path, capture=capture, state=state).variables) for state in ("idle", "load"))
    assert described(idle) == hardware
    assert environment_of(idle).digest == environment_of(busy).digest
    assert [contradictions(idle, each) for each in environments_of(idle)] == [[]] * len(environments_of(idle))
    assert len(idle.throttling) == len(idle.throttled_us) == 3
    assert disturbances(idle, idle) == ["another process was using the GPU"] * idle_processes
    assert disturbances(idle, busy) == ["3 other processes were using the GPU"]
    published = msgspec.json.encode(busy)
    assert msgspec.json.decode(published, type=Probe) == busy
    assert not [secret for secret in (b"GPU-", b"MIG-", b"memhog", b"ffmpeg", b"/") if secret in published]


@needs_data
def test_a_real_mig_slice_is_chosen_by_its_uuid(tmp_path):
    variables = NvidiaSmi(tmp_path, capture="h100-mig").variables
    found = probe(variables | {"CUDA_VISIBLE_DEVICES": "MIG-00000001-0000-0000-0000-000000000001"})
    assert (found.partition, found.memory_bytes) == ("MIG 2g.20gb", None)
    assert other_hardware(["NVIDIA H100 80GB HBM3 MIG 2g.20gb"], environment_of(found).spec.hardware) == []


def test_a_mig_slice_does_not_pass_for_the_whole_gpu(tmp_path):
    listing = (
        f"GPU 0: L4 (UUID: {L4['uuid']})\nGPU 1: H100 (UUID: {H100['uuid']})\n  MIG 1g.10gb Device 0: (UUID: MIG-a)"
    )
    smi = NvidiaSmi(tmp_path, L4, H100 | {"mig.mode.current": "Enabled"}, listing=listing)
    for device in ("1", "MIG-a", H100["uuid"]):
        found = probe(smi.variables | {"CUDA_VISIBLE_DEVICES": device})
        assert described(found)[0] == "NVIDIA H100 MIG 1g.10gb"
        assert not fits(found, stated()) and contradictions(found, stated())
    assert "no MIG slice" in failure(smi.variables | {"CUDA_VISIBLE_DEVICES": "MIG-b"})
    assert "no MIG slice" in failure(NvidiaSmi(tmp_path, H100 | {"mig.mode.current": "Enabled"}).variables)


def test_the_first_visible_gpu_is_probed(tmp_path):
    smi = NvidiaSmi(tmp_path, H100, L4 | {PROCESSES: 2})
    first = probe(smi.variables)
    assert (first.name, first.compute_processes, first.installed_gpus) == (H100["name"], 0, 2)
    for devices in ("1", " 1, 0", "GPU-5eed1"):
        second = probe(smi.variables | {"CUDA_VISIBLE_DEVICES": devices})
        assert (second.name, second.compute_processes) == ("NVIDIA L4", 2)
    for devices in ("", "-1"):
        assert probe(smi.variables | {"CUDA_VISIBLE_DEVICES": devices}) is None
    for devices in ("2", "GPU-5eed", "all"):
        assert f"CUDA_VISIBLE_DEVICES names {devices}" in failure(smi.variables | {"CUDA_VISIBLE_DEVICES": devices})


def test_an_old_driver_is_asked_only_for_what_it_has(tmp_path):
    old = {
        field.replace("_event_", "_throttle_"): value
        for field, value in (H100 | {"name": "Tesla T4", "memory.total": "15109 MiB", THERMAL: "Active"}).items()
        if "counters" not in field and field not in ("compute_cap", "mig.mode.current")
    }
    found = probe(NvidiaSmi(tmp_path, old).variables)
    assert described(found) == ("NVIDIA T4", "sm_75", None)
    assert disturbances(found, found) == ["the GPU was slowed by hardware thermal throttling"]


@pytest.mark.parametrize(
    "word", ["[N/A]", "N/A", "[Not Supported]", "[Function Not Found]", "[Requested functionality has been deprecated]"]
)
def test_what_the_tool_lacks_is_unknown(tmp_path, word):
    lacking = dict.fromkeys(H100, word) | {"uuid": "GPU-1", "name": "NVIDIA X1", PROCESSES: 0}
    found = probe(NvidiaSmi(tmp_path, lacking).variables)
    assert found == Probe(vendor="nvidia", name="NVIDIA X1")
    assert described(found) == ("NVIDIA X1", "unknown", None)
    assert "name" in failure(NvidiaSmi(tmp_path, lacking | {"name": word}).variables)


@pytest.mark.parametrize("tool", ["nvidia-smi", "rocm-smi"])
def test_a_tool_that_fails_or_finds_nothing(tmp_path, tool):
    variables = {"PATH": str(tmp_path)}
    assert probe(variables) is None
    install(tmp_path, tool, "print('first'); print('the driver is not loaded'); raise SystemExit(9)")
    assert failure(variables) == "exited with 9: the driver is not loaded"
    install(tmp_path, tool, "print('No devices were found')")
    assert failure(variables) == "found no GPU: No devices were found"
    (tmp_path / tool).write_bytes(b"\0")
    assert "could not be started" in failure(variables)


def test_a_tool_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "TIME_LIMIT_S", 0.2)
    assert "did not answer" in failure(install(tmp_path, "nvidia-smi", "import time; time.sleep(30)"))


@pytest.mark.parametrize(
    ("fields", "sentence", "lasting"),
    [
        ({PROCESSES: 1}, "another process", True),
        ({THERMAL: "Active"}, "hardware thermal", True),
        ({"clocks_event_reasons.sw_thermal_slowdown": "Active"}, "software thermal", True),
        ({"clocks_event_reasons.hw_power_brake_slowdown": "Active"}, "power-brake", True),
        ({THERMAL_US: "5 us"}, "hardware thermal", False),
        ({"clocks_event_reasons_counters.hw_power_brake_slowdown": "5 us"}, "power-brake", False),
        ({ECC_ERRORS: "1"}, "1 new uncorrected ECC error", False),
        ({"ecc.errors.uncorrected.aggregate.total": "2"}, "2 new uncorrected ECC errors", False),
    ],
)
def test_disturbances(tmp_path, fields, sentence, lasting):
    """A state counts in either probe. A counter counts only when it rises."""
    smi = NvidiaSmi(tmp_path)
    smi.set(fields, probes=[2])
    quiet, disturbed = probe(smi.variables), probe(smi.variables)
    assert smi.probes == 2
    assert disturbances(quiet, quiet) == []
    (found,) = disturbances(quiet, disturbed)
    assert sentence in found
    assert disturbances(disturbed, quiet) == disturbances(disturbed, disturbed) == [found] * lasting


def test_a_power_cap_and_a_counter_that_was_unknown_disturb_nothing(tmp_path):
    smi = NvidiaSmi(tmp_path, H100 | {ECC_ERRORS: "[N/A]"})
    before = probe(smi.variables)
    capped = {"clocks_event_reasons.sw_power_cap": "Active", "clocks_event_reasons_counters.sw_power_cap": "9 us"}
    smi.set(capped | {ECC_ERRORS: "4"})
    assert disturbances(before, probe(smi.variables)) == []


def test_amd(tmp_path):
    variables = rocm_smi(tmp_path, MI300X, MI100, processes=[[1], [0, 1], []])
    found = probe(variables)
    assert described(found) == ("AMD Instinct MI300X", "gfx942", None)
    assert (found.memory_bytes, found.power_limit_watts, found.driver) == (192 * 2**30, 750, "6.10.5")
    assert found.compute_processes == 1
    for chosen in (
        {"HIP_VISIBLE_DEVICES": "1"},
        {"CUDA_VISIBLE_DEVICES": "1"},
        {"ROCR_VISIBLE_DEVICES": "GPU-0000000000000def"},
        {"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"},
    ):
        other = probe(variables | chosen)
        assert (described(other), other.compute_processes) == (("AMD Instinct MI100", "gfx908", None), 2)
    assert probe(variables | {"ROCR_VISIBLE_DEVICES": ""}) is None
    assert "HIP_VISIBLE" in failure(variables | {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"})


@pytest.mark.parametrize(
    ("cards", "product", "architecture"),
    [
        ([MI300X | {"Card Series": "N/A", "Device ID": "0x75a3", "GFX Version": "N/A"}], "MI355X", "gfx950"),
        ([{"Card Series": "AMD INSTINCT MI250 (MCM) OAM", "GFX Version": "gfx9010"}], "MI250", "gfx90a"),
        ([MI300X | {"Compute Partition": "CPX"}], "MI300X CPX", "gfx942"),
        ([MI300X | {"Compute Partition": "N/A"}, MI300X | {"Compute Partition": "CPX"}], "MI300X CPX", "gfx942"),
        ([MI300X | {"Node ID": "10"}, MI100 | {"Node ID": "2"}], "MI100", "gfx908"),
    ],
)
def test_amd_names(tmp_path, cards, product, architecture):
    found = probe(rocm_smi(tmp_path, *cards))
    assert described(found) == (f"AMD Instinct {product}", architecture, None)
    assert contradictions(found, environment_of(found)) == []


@pytest.mark.parametrize(
    ("name", "gibibytes", "product", "form_factors"),
    [
        ("NVIDIA H100 80GB HBM3", 80, "NVIDIA H100", ["80GB HBM3", "SXM", "SXM5"]),
        ("NVIDIA H100 PCIe", 80, "NVIDIA H100", ["PCIe"]),
        ("NVIDIA H100 NVL", 94, "NVIDIA H100", ["NVL"]),
        ("NVIDIA A100-SXM4-80GB", 80, "NVIDIA A100", ["SXM4-80GB", "SXM", "SXM4"]),
        ("A100-PCIE-40GB", 40, "NVIDIA A100", ["PCIE-40GB", "PCIe"]),
        ("NVIDIA B200", 179, "NVIDIA B200", [None, "SXM", "SXM6"]),
        ("NVIDIA GH200 480GB", 96, "NVIDIA GH200", ["480GB"]),
        ("NVIDIA L40S", 45, "NVIDIA L40S", [None]),
        ("NVIDIA L40S-12Q", 12, "NVIDIA L40S-12Q", [None]),  # a virtual share of one
        ("GeForce RTX 3090", 24, "NVIDIA GeForce RTX 3090", [None]),
    ],
)
def test_every_spelling_is_true_of_the_gpu(name, gibibytes, product, form_factors):
    found = nvidia(name, gibibytes=gibibytes)
    environments = environments_of(found)
    spellings = [each.spec.hardware for each in environments]
    assert [each.form_factor for each in spellings if each.product == product] == form_factors
    assert not any(other_hardware([name], each) for each in spellings)  # a harness's file gives the driver's name
    assert not any(contradictions(found, each) for each in environments)


@pytest.mark.parametrize(
    ("name", "environment", "sentence"),
    [
        ("NVIDIA H100 80GB HBM3", stated(formFactor="runner:H100", architecture="sm_90a"), None),
        ("NVIDIA H100 80GB HBM3", stated("Xeon", vendor="intel", architecture="cpu"), None),
        ("NVIDIA H100 80GB HBM3", stated("NVIDIA H200"), "states NVIDIA H200, but this GPU is NVIDIA H100"),
        ("NVIDIA H100 80GB HBM3", stated(formFactor="PCIe"), "states NVIDIA H100 PCIe"),
        ("NVIDIA H100 PCIe", stated(formFactor="80GB HBM3"), "this GPU is NVIDIA H100 PCIe"),
        ("NVIDIA A100-SXM4-80GB", stated("NVIDIA A100", formFactor="SXM4-40GB"), "SXM4-40GB"),
        ("NVIDIA H100 PCIe", stated(memoryBytes=40 * 2**30), "with 40 GiB"),
        ("NVIDIA H100 PCIe", stated(vendor="amd"), "vendor amd"),
        ("NVIDIA H100 PCIe", stated(architecture="sm_100"), "architecture sm_100"),
        ("NVIDIA H100 PCIe", stated(count=8), "8 GPUs"),
    ],
)
def test_contradictions(name, environment, sentence):
    found = contradictions(nvidia(name), environment)
    assert [sentence in each for each in found] == ([True] if sentence else [])


@needs_data
@pytest.mark.slow
def test_each_gpu_fits_the_real_runs_of_its_kind_and_no_others():
    manifests = catalogue_manifests()
    runs = [each.spec for each in manifests.values() if each.kind == "BenchmarkRun"]
    settings = {"persistence_mode": True, "power_limit_watts": 700.0}
    gpus = [
        nvidia("NVIDIA B200", "sm_100", 179, **settings),
        nvidia("NVIDIA GB200", "sm_100", 185, **settings),
        nvidia("NVIDIA H100 80GB HBM3", **settings),
        nvidia("NVIDIA A100-SXM4-80GB", "sm_80", **settings),
        nvidia("NVIDIA L4", "sm_89", 22, **settings),
        Probe(vendor="amd", name="AMD Instinct MI300X"),
        Probe(vendor="amd", name="AMD Instinct MI355X"),
    ]
    outcomes = Counter()
    for (digest, protocol), count in Counter((run.environment_digest, run.protocol_digest) for run in runs).items():
        original = manifests[digest]
        (gpu,) = (each for each in gpus if not contradictions(each, original))
        assert [each for each in gpus if fits(each, original)] in ([gpu], [])
        own = environment_of(gpu).spec
        assert policy_breaches(manifests[protocol].spec, own) == []
        outcomes[tuple(platform_differences(platform_of(original.spec), own))] += count
    # No tool can tell which release of SOL-ExecBench's evaluation stack is installed.
    assert outcomes == {(): 7152, ("evaluation_stack",): 705}


def test_the_command_prints_or_saves_the_environment(tmp_path):
    smi, file = NvidiaSmi(tmp_path / "bin"), tmp_path / "environment.json"
    variables = smi.variables | {"CUDA_VISIBLE_DEVICES": "0"}
    printed = kiledger("probe", env=variables)
    assert (printed.json["spec"]["hardware"]["product"], printed.err) == ("NVIDIA H100", "")
    assert "NVIDIA H100" in kiledger("probe", "-o", file, env=variables).out
    smi.set({PROCESSES: 1})
    saved = kiledger("probe", "-o", file, "--json", env=variables)
    assert "another process" in saved.err
    assert file.read_text() == printed.out
    assert saved.json["environment"] == environment_in(str(file)).digest


def test_the_command_changes_no_file_when_it_refuses(tmp_path):
    key, file = tmp_path / "runner.key", tmp_path / "environment.json"
    key.write_text(secret := "-----BEGIN " + "PRIVATE KEY-----")
    assert "FILE_EXISTS" in kiledger("probe", "-o", key, env=NvidiaSmi(tmp_path / "bin").variables, code=2).err
    assert key.read_text() == secret
    refused = kiledger("probe", "-o", file, "--json", env={"PATH": str(tmp_path)}, code=3)
    assert refused.json["error"]["code"] == "NO_GPU" and "nvidia-smi or rocm-smi" in refused.err
    assert not file.exists()
