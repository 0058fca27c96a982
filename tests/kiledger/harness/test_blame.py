"""A failure counts against a kernel only where the file shows that the kernel failed."""

import pytest

from tests.support import manifests as m
from tests.support.harness_files import kernelbench_run, lines, suite_run, suite_traces, trace
from tests.support.readings import original, read

SUITE, PLAIN, KERNELBENCH = original(*suite_run()), original(m.run()), original(kernelbench_run())
SPARED = "incomplete_evidence"


@pytest.mark.parametrize(
    ("compiled", "metadata", "status"),
    [
        (False, {"compilation_error": "expected a ';'"}, "compile_error"),
        (True, {"runtime_error": "CUDA error: an illegal memory access was encountered"}, "runtime_error"),
        (True, {"correctness_issue": "Output shape mismatch"}, "incorrect_shape"),
        (False, {"error": "Evaluation timed out"}, SPARED),
        (False, {"other_error": "error: worker died"}, SPARED),
        (False, {"cuda_error": "CUDA Error: unknown error"}, SPARED),
        (False, {}, SPARED),
        (True, {}, SPARED),
        (True, {"runtime_error": "No CUDA GPUs are available"}, SPARED),
        (False, {"compilation_error": "CUDA_HOME environment variable is not set."}, SPARED),
    ],
)
def test_kernelbench(compiled, metadata, status):
    sample = {"compiled": compiled, "correctness": False, "metadata": metadata, "runtime": -1}
    assert read({"12": [sample]}, KERNELBENCH).status == status


def failed(tokens, status, log=""):
    document = trace(tokens, status=status)
    document["evaluation"]["log"] = log
    return document


@pytest.mark.parametrize(
    ("stated", "log", "status"),
    [
        ("RUNTIME_ERROR", "Clocks locked: no\nUser function failed: index out of range", "runtime_error"),
        ("INCORRECT_NUMERICAL", "Clocks locked: no", "incorrect_numerical"),
        ("INCORRECT_NUMERICAL", "warning: GPU clocks are not locked", "incorrect_numerical"),
        ("TIMEOUT", "", "timeout"),
        ("INVALID_REFERENCE", "", SPARED),
        ("TIMEOUT", "Worker failed to start within 30 seconds", SPARED),
        ("RUNTIME_ERROR", "Failed to load safetensors: no such file", SPARED),
        ("COMPILE_ERROR", "ModuleNotFoundError: No module named 'triton'", SPARED),
        ("RUNTIME_ERROR", "GPU clocks are not locked on this server", SPARED),
        ("RUNTIME_ERROR", "RuntimeError: Found no NVIDIA driver on your system", SPARED),
        ("RUNTIME_ERROR", "CUDA error: no CUDA-capable device is detected", SPARED),
    ],
)
def test_traces(stated, log, status):
    assert read(lines([failed(1, stated, log), *suite_traces()[1:]]), SUITE).status == status


def test_a_kernels_failure_stands_beside_the_machines_in_either_order():
    cases = [failed(1, "INVALID_REFERENCE"), failed(2, "INCORRECT_NUMERICAL"), failed(2, "INVALID_REFERENCE")]
    assert {read(lines(order), SUITE).status for order in (cases, cases[::-1])} == {"incorrect_numerical"}


def test_an_error_after_the_machines_fault_is_spared_but_not_one_before_it():
    cases = [failed(2, "RUNTIME_ERROR", "no CUDA-capable device is detected"), failed(1, "RUNTIME_ERROR", "bad access")]
    assert [read(lines(order), SUITE).status for order in (cases, cases[::-1])] == [SPARED, "runtime_error"]


@pytest.mark.parametrize(
    ("report", "status"),
    [
        ({"status": "runtime_error", "note": "a segmentation fault"}, "runtime_error"),
        ({"status": "runtime_error", "note": "CUDA is not available"}, SPARED),
        ({"status": "incorrect_numerical", "note": "CUDA is not available"}, "incorrect_numerical"),
        ({"status": "invalid_reference"}, SPARED),
    ],
)
def test_plain_samples(report, status):
    assert read(report, PLAIN).status == status


@pytest.mark.parametrize(("device", "hardware"), [("NVIDIA B200", ["NVIDIA B200"]), ("cuda:0", [])])
def test_an_older_trace_names_its_gpu_as_the_device(device, hardware):
    traces = suite_traces()
    for each in traces:
        each["evaluation"]["environment"] = {"device": device}
    assert read(lines(traces), SUITE).hardware == hardware
