"""Answers a rerun request with KernelBench. Written against ScalingIntelligence/KernelBench 423217d.

    kiledger rerun work --environment h100.json --exec "python run_kernelbench.py --checkout KernelBench"

The run's `externalId` is HOST/VARIANT/LEVEL/PROBLEM. A variant in `BASELINES` times the problem's own PyTorch model.
Any other is a kernel written for the problem, which is taken from `--kernels`, checked for correctness and timed.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Final

from job import Job, NotMeasured, Parser, answer, digest, file_at, last_change, read_code

# Named as upstream names its timing files, each with its torch.compile backend and mode.
BASELINES: Final[dict[str, tuple[str | None, str | None]]] = {
    "torch": (None, None),
    "torch_compile_cudagraphs": ("cudagraphs", None),
    **{
        f"torch_compile_inductor_{mode}": ("inductor", mode)
        for mode in ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
    },
}
EXTERNAL_ID: Final = re.compile(r"([\w.-]+)/([\w.-]+)/(level[0-9])/(([0-9]+)_[^/]+\.py)")
TRIALS: Final = 100
CORRECTNESS_TRIALS: Final = 5
# KernelBench charges any exception to the kernel. These tell of a full GPU, or of a package or tool that is missing.
MACHINE_ERRORS: Final = re.compile(
    r"(OutOfMemory|ModuleNotFound|OS|FileNotFound|Permission|CalledProcess)Error|out of memory|find C compiler|Ninja is"
)


def measure(job: Job, arguments: argparse.Namespace) -> None:
    native = job.source_native("kernelbench")
    named = EXTERNAL_ID.fullmatch(native.get("externalId", ""))
    if not named:
        raise NotMeasured("the run's externalId is not HOST/VARIANT/LEVEL/PROBLEM")
    host, variant, level, name, number = named.groups()
    method = dict(job.spec("protocol")["measurement"])
    trials = method.pop("samples", TRIALS)
    if method != {"timer": "cuda_events", "primaryStatistic": "mean"}:
        raise NotMeasured("KernelBench gives a mean by CUDA events, and the run's protocol asks for more than that")

    checkout, path = arguments.checkout, f"KernelBench/{level}/{name}"
    problem = read_code(checkout / path, "the problem file")
    result: dict[str, Any]
    if variant in BASELINES:
        job.check_code("the problem file", problem, checkout=checkout, path=path)
        check_history(job, checkout, path, problem, timings=f"results/timing/{host}/baseline_time_{variant}.json")
        prepare(job, checkout)
        result = {level: {name: time_model(job, name, problem.decode(), variant, trials)}}
    else:
        if arguments.kernels is None:
            raise NotMeasured(f"{variant} is none of KernelBench's baselines, and no --kernels folder was given")
        file = job.spec("run")["implementationDigest"].removeprefix("sha256:") + ".py"
        kernel = read_code(arguments.kernels / file, "the kernel")
        job.check_code("the kernel", kernel)
        job.note(f"the problem file is {digest(problem)}, which the manifests do not state")
        prepare(job, checkout)
        # A machine that cannot run the reference cannot judge the kernel, but KernelBench would blame the kernel.
        time_model(job, name, problem.decode(), "torch", trials=1)
        result = {number: [evaluate(job, problem.decode(), kernel.decode(), trials)]}
    job.result.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")


def check_history(job: Job, checkout: Path, path: str, problem: bytes, *, timings: str) -> None:
    """Upstream edits problems without timing them again. The manifests prevail; without them, its history decides."""
    commit = last_change(checkout, timings)
    implementation = job.spec("implementation")
    if commit is None:
        job.note("the checkout does not show when this problem was timed")
    elif problem == file_at(checkout, commit, path):
        job.note(f"the problem file is as at commit {commit}, which published its timing")
    elif "source" in implementation or "commit" in implementation.get("projectRevision", {}):
        job.note(f"the problem file differs from that at commit {commit}, which published its timing")
    else:
        raise NotMeasured(f"the problem has changed since it was timed; restore it: git checkout {commit} -- {path}")


def prepare(job: Job, checkout: Path) -> None:
    job.check_harness("KernelBench", checkout)
    sys.path.insert(0, str(checkout.resolve() / "src"))  # so that the revision noted is the one that runs
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # KernelBench imports LiteLLM, which would go online
    import torch

    if not torch.cuda.is_available():
        raise NotMeasured("PyTorch sees no GPU")
    job.note(f"torch {torch.__version__}, in {precision(job)}")


def precision(job: Job) -> str:
    """The published baselines predate KernelBench's choice of precision, and ran in fp32."""
    dtypes = job.spec("implementation").get("support", {}).get("dtypes")
    return str(dtypes[0]) if dtypes in (["fp16"], ["bf16"]) else "fp32"


def time_model(job: Job, name: str, problem: str, variant: str, trials: int) -> dict[str, Any]:
    from kernelbench.timing import measure_ref_program_time

    backend, mode = BASELINES[variant]
    timings: dict[str, Any] | None = measure_ref_program_time(
        ref_arch_name=name,
        ref_arch_src=problem,
        num_trials=trials,
        use_torch_compile=backend is not None,
        torch_compile_backend=backend,
        torch_compile_options=mode,
        precision=precision(job),
    )
    if timings is None:
        raise NotMeasured("KernelBench could not run the problem's own model; its standard output has the error")
    return timings


def evaluate(job: Job, problem: str, kernel: str, trials: int) -> dict[str, Any]:
    """One sample, with the members that it has in `eval_results.json`."""
    from kernelbench import eval as evaluation

    language = job.spec("implementation").get("callable", {}).get("language")
    # The backend decides how the code is loaded. Triton's way, from a file, suits any Python.
    backend = language if language in ("cuda", "hip", "tilelang", "cute") else "triton"
    outcome = evaluation.eval_kernel_against_ref(
        original_model_src=problem,
        custom_model_src=kernel,
        num_correct_trials=CORRECTNESS_TRIALS,
        num_perf_trials=trials,
        measure_performance=True,
        backend=backend,
        precision=evaluation.get_torch_dtype_from_string(precision(job)),
        check_for_excessive_speedup=False,  # it only times the reference again, for a warning
    )
    if outcome is None:
        raise NotMeasured("KernelBench could not build the kernel, and asks for another try")
    details = evaluation.check_metadata_serializable_all_types(outcome.metadata)
    for stage in ("compilation_error", "runtime_error"):
        if stage in details and MACHINE_ERRORS.search(f"{details.get(f'{stage}_name')}: {details[stage]}"):
            raise NotMeasured(f"this machine could not run the kernel: {details[stage]}")
    if outcome.correctness and not outcome.runtime_stats:
        raise NotMeasured(f"the kernel is correct, but was not timed: {details.get('error_during_performance')}")
    stated = outcome.model_dump(include={"compiled", "correctness", "runtime", "runtime_stats"})
    return {"sample_id": 0, **stated, "metadata": details}


if __name__ == "__main__":
    parser = Parser(description="Answers a rerun request with KernelBench.")
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of KernelBench, with its history")
    parser.add_argument("--kernels", type=Path, help="a folder of kernels, each as <implementation digest in hex>.py")
    answer(parser, measure)
