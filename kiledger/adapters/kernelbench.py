"""The adapter for KernelBench. It was written against ScalingIntelligence/KernelBench 423217d.

The run's `externalId` is HOST/VARIANT/LEVEL/PROBLEM. A variant in `BASELINES` times the problem's own PyTorch model.
Any other is a kernel written for the problem, which is checked for correctness and timed.
"""

import argparse
import json
import os
import re
import runpy
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from kiledger.adapters.job import Job, NotMeasured, Parser, answer, digest, file_at, last_change, read_code
from kiledger.adapters.problem import Failure, Problem, Report, Timing, in_fresh_process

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
# Each precision's data type in PyTorch, and KernelBench's tolerance for it, both absolute and relative.
PRECISIONS: Final = {"fp32": ("float32", 1e-4), "fp16": ("float16", 1e-2), "bf16": ("bfloat16", 1e-2)}
TIMER_FILES: Final = ("src/kernelbench/timing.py", "src/timing.py")
# Of the static checker's flags, only this shows tampering. The others are about style, or about tricks that the
# referee's own clock sees through.
TAMPERING: Final = "timing_event_patch"


def measure(job: Job, arguments: argparse.Namespace) -> None:
    native = job.source_native("kernelbench")
    named = EXTERNAL_ID.fullmatch(native.get("externalId", ""))
    if not named:
        raise NotMeasured("the run's externalId is not HOST/VARIANT/LEVEL/PROBLEM")
    host, variant, level, name, _ = named.groups()
    method = dict(job.spec("protocol")["measurement"])
    trials = method.pop("samples", TRIALS)
    if method != {"timer": "cuda_events", "primaryStatistic": "mean"}:
        raise NotMeasured("KernelBench gives a mean by CUDA events, and the run's protocol asks for more than that")
    checkout, path = arguments.checkout.resolve(), f"KernelBench/{level}/{name}"
    source, flags = read_code(checkout / path, "the problem file"), []
    if variant in BASELINES:
        job.check_code("the problem file", source, checkout=checkout, path=path)
        check_history(job, checkout, path, source, timings=f"results/timing/{host}/baseline_time_{variant}.json")
        job.note("a baseline is the problem's own model, so only the shapes of its answers were checked")
        kernel = None
    else:
        kernel = find_kernel(job, arguments.kernels)
        job.note(f"the problem file is {digest(source)}, which the manifests do not state")
        flags = static_flags(job, checkout, kernel)
    job.check_harness("KernelBench", checkout)
    job.note_timer_changes("KernelBench's timer", checkout, TIMER_FILES)
    job.readable.append(checkout / "src")

    from kiledger.adapters.referee import judge, require_gpu  # PyTorch is slow to import, so the checks come first

    terms = (checkout, level, name, source.decode(), precision(job), trials, require_gpu(job))
    job.note(f"it ran in {precision(job)}")
    problem = Baseline(*terms, variant=variant) if kernel is None else KernelBenchProblem(*terms, backend=backend(job))
    judge(job, problem, kernel or problem.reference_code, tampering=[flag for flag in flags if flag == TAMPERING])


def find_kernel(job: Job, folder: Path | None) -> str:
    name = f"{job.spec('run')['implementationDigest'].removeprefix('sha256:')}.py"
    return job.kernel("the kernel", folder and folder / name, "--kernels").decode() or "\n"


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


def static_flags(job: Job, checkout: Path, kernel: str) -> list[str]:
    """The checker only searches the kernel's text. It is loaded by its path, since its package imports much else."""
    file = checkout / "src/kernelbench/kernel_static_checker.py"
    if not file.exists():
        job.note("this revision of KernelBench has no static checker")
        return []
    checker = runpy.run_path(str(file))
    flags = [
        name
        for name in (*checker["STRICT_CHECKS"], *checker["WARNING_CHECKS"])
        if not checker["validate_kernel_static"](kernel, "", precision(job), forbidden=[name], warnings=[])[0]
    ]
    job.note(f"KernelBench's static checker flags {', '.join(flags) or 'nothing'}")
    return flags


def precision(job: Job) -> str:
    """The published baselines predate KernelBench's choice of precision, and ran in fp32."""
    dtypes = job.spec("implementation").get("support", {}).get("dtypes")
    return str(dtypes[0]) if dtypes in (["fp16"], ["bf16"]) else "fp32"


def backend(job: Job) -> str:
    """The backend decides how KernelBench loads the code. Triton's way, from a file, suits any Python."""
    language = job.spec("implementation").get("callable", {}).get("language")
    return str(language) if language in ("cuda", "hip", "tilelang", "cute") else "triton"


@dataclass(frozen=True)
class KernelBenchProblem(Problem):
    checkout: Path
    level: str
    name: str
    source: str
    precision: str
    trials: int
    gpu: str
    backend: str = "triton"
    variant: str = "torch"
    # KernelBench gives a kernel the reference's weights by building both models from one seed.
    weights_seed: int = field(default_factory=lambda: secrets.randbits(31))

    case_count = 1

    @property
    def reference_code(self) -> str:
        return f"{self.source}\nModelNew = Model\n"

    def draw(self, case: int, seed: int) -> tuple[Any, ...]:
        import torch

        torch.manual_seed(seed)
        return self._on_gpu(_names_in(self.source)["get_inputs"]())

    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        return _reference_model(self)(*inputs)

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        import torch

        tolerance = PRECISIONS[self.precision][1]
        return bool(torch.allclose(self.reference(case, inputs), answer, atol=tolerance, rtol=tolerance))

    def read_report(self, output: str) -> Report:
        sample = json.loads(output)
        details = sample["metadata"]
        for stage, status in (("compilation_error", "compile_error"), ("runtime_error", "runtime_error")):
            if stage in details:
                message = f"{details.get(f'{stage}_name')}: {details[stage]}"
                raise Failure(status, "the kernel raised an error in KernelBench", message)
        if not sample["correctness"]:
            wrong_shape = "shape" in details["correctness_issue"].lower()
            raise Failure("incorrect_shape" if wrong_shape else "incorrect_numerical", "KernelBench found it wrong")
        if not sample["runtime_stats"]:
            message = str(details.get("error_during_performance"))
            raise Failure("runtime_error", "the kernel raised an error while KernelBench timed it", message)
        return Report([_timing(sample["runtime_stats"])], ["excessive_speedup"] * ("excessive_speedup" in details))

    def write_result(self, report: Report) -> str:
        stats, details = self._stats(report), {"hardware": self.gpu, **dict.fromkeys(report.flags, True)}
        sample = {"sample_id": 0, "compiled": True, "correctness": True, "runtime": stats["mean"]}
        return json.dumps({self.name.partition("_")[0]: [{**sample, "runtime_stats": stats, "metadata": details}]})

    def run_harness(self, code: str) -> str:
        return in_fresh_process(self.evaluate, code)

    def evaluate(self, code: str) -> str:
        self._find_harness()
        from kernelbench import eval as evaluation

        outcome = evaluation.eval_kernel_against_ref(
            original_model_src=self.source,
            custom_model_src=code,
            num_correct_trials=CORRECTNESS_TRIALS,
            num_perf_trials=self.trials,
            measure_performance=True,
            backend=self.backend,
            precision=evaluation.get_torch_dtype_from_string(self.precision),
            check_for_excessive_speedup=True,
        )
        # It gives None, and prints why, for some failed builds.
        return json.dumps(outcome and outcome.model_dump(), default=str)

    def load(self, code: str) -> Callable[..., Any]:
        # As in KernelBench, a kernel can use the problem's names. Triton needs its source to be in a file.
        file, module = Path("kernel.py").absolute(), ModuleType("kernel")
        file.write_text(code, encoding="utf-8")
        vars(module).update(_names_in(self.source), __name__="kernel", __file__=str(file))
        sys.modules["kernel"] = module
        exec(compile(code, file, "exec"), vars(module))
        return self.build(module.ModelNew)

    def build(self, model_class: Any, wrap: Callable[[Any], Any] = lambda model: model) -> Callable[..., Any]:
        import torch

        torch.manual_seed(self.weights_seed)
        arguments = self._on_gpu(_names_in(self.source)["get_init_inputs"]())
        torch.manual_seed(self.weights_seed)
        with torch.no_grad():
            model = model_class(*arguments).to(device="cuda", dtype=getattr(torch, PRECISIONS[self.precision][0]))
        call: Callable[..., Any] = torch.no_grad()(wrap(model).__call__)
        return call

    def _on_gpu(self, values: list[Any]) -> tuple[Any, ...]:
        import torch

        dtype = getattr(torch, PRECISIONS[self.precision][0])
        return tuple(each.to(device="cuda", dtype=dtype) if torch.is_tensor(each) else each for each in values)

    def _find_harness(self) -> None:
        sys.path.insert(0, str(self.checkout / "src"))  # so that the revision which was noted is the one that runs
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # KernelBench imports LiteLLM, which would go online

    def _stats(self, report: Report) -> dict[str, Any]:
        (timing,) = report.timings
        times = {"mean": timing.mean_ns, "std": timing.deviation_ns, "min": timing.lowest_ns, "max": timing.highest_ns}
        in_ms = {name: round((value or 0) / 10**6, 9) for name, value in times.items()}
        return {**in_ms, "num_trials": timing.calls, "hardware": self.gpu}


class Baseline(KernelBenchProblem):
    """The problem's own model, from the operator's checkout. It may use dropout, so its answers cannot be compared."""

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        return True

    def read_report(self, output: str) -> Report:
        return Report([_timing(json.loads(output))])

    def write_result(self, report: Report) -> str:
        return json.dumps({self.level: {self.name: self._stats(report)}})

    def evaluate(self, code: str) -> str:
        self._find_harness()
        from kernelbench.timing import measure_ref_program_time

        compiler, mode = BASELINES[self.variant]
        timings = measure_ref_program_time(
            ref_arch_name=self.name,
            ref_arch_src=self.source,
            num_trials=self.trials,
            use_torch_compile=compiler is not None,
            torch_compile_backend=compiler,
            torch_compile_options=mode,
            precision=self.precision,
        )
        return json.dumps(timings)

    def load(self, code: str) -> Callable[..., Any]:
        import torch

        compiler, mode = BASELINES[self.variant]
        return self.build(
            _names_in(self.source)["Model"],
            lambda model: torch.compile(model, backend=compiler, mode=mode) if compiler else model,
        )


@cache
def _names_in(problem_source: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(problem_source, names)
    return names


@cache
def _reference_model(problem: KernelBenchProblem) -> Callable[..., Any]:
    return problem.build(_names_in(problem.source)["Model"])


def _timing(stats: dict[str, Any]) -> Timing:
    mean, lowest, highest, deviation = (float(stats[name]) * 10**6 for name in ("mean", "min", "max", "std"))
    return Timing(mean, lowest, highest, deviation, int(stats["num_trials"]))


def main() -> None:
    parser = Parser(prog="kiledger adapter kernelbench", description="Answers a rerun request with KernelBench.")
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of KernelBench, with its history")
    parser.add_argument(
        "--kernels", type=Path, help="for kernels that the ledger lacks: a folder of IMPLEMENTATION_DIGEST.py"
    )
    answer(parser, measure)
