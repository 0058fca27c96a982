"""The referee: the part of an adapter that believes nothing from the kernel's process.

It asks three questions. Are the kernel's answers right, on inputs that it cannot foresee? Does a clock outside its
process bear out the harness's figure? And if something went wrong, does the reference run where the kernel did not?
"""

import json
import secrets
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import torch

from kiledger.adapters import FOLDER, exchange
from kiledger.adapters.faults import machine_fault
from kiledger.adapters.job import Job, NotMeasured
from kiledger.adapters.kernel_process import Call, KernelProcess, kernel_process
from kiledger.adapters.problem import WRONG_ANSWERS, Doubt, Failure, Problem, Report

# A call may take this many times the harness's figure, beyond the overhead. The harness repeats a call in a tight
# loop, while here each call wakes a sleeping process and meets cold caches.
_FACTOR: Final = 2
# And this much more, for launch costs that a harness leaves out, and for the overhead's own noise.
_SLACK_NS: Final = 300_000
_OVERHEAD_NOISE: Final = 0.05
# What the clock must be able to tell from the figure: a call that takes five times as long, and at least this long.
_GROSS_FACTOR: Final = 5
_GROSS_NS: Final = 1_000_000

_BATCH_CALLS: Final = 3
_BATCH_BYTES: Final = 2 << 30
_FEWEST_BATCHES: Final = 4
# Noise only ever adds time. So while a figure is not borne out, the kernel gets more batches, up to these limits.
_MOST_BATCHES: Final = 200
_PATIENCE_S: Final = 10
# An overhead that noise has inflated would hide a cheat, so it is the fastest of many calls, spread over some time.
_FEWEST_REHEARSALS: Final = 10
_MOST_REHEARSALS: Final = 100
_REHEARSAL_BUDGET_NS: Final = 10**9
_REHEARSAL_PAUSE_S: Final = 0.002


@dataclass
class Clocking:
    """What the outside clock saw of one case."""

    # The fastest call of trusted code that computes nothing.
    overhead_ns: int
    # The fastest that the referee's own copying has been.
    copying_ns: int
    shapes: list[torch.Size]
    batch_calls: int
    # The middle call of each batch.
    batches_ns: list[int] = field(default_factory=list)

    @property
    def outside_ns(self) -> int:
        """A call's true time is at most this."""
        return min(self.batches_ns)

    def add(self, calls: Sequence[Call]) -> None:
        """If the referee now copies faster, the machine was busier when the overhead was measured, so that falls too.

        It falls by twice as much, because the kernel's process copies the answer as well. It never rises, since a
        kernel could slow the referee down on purpose.
        """
        self.batches_ns.append(statistics.median_high(each.elapsed_ns for each in calls))
        fastest_ns = min(self.copying_ns, *(each.copying_ns for each in calls))
        self.overhead_ns = max(fastest_ns, self.overhead_ns - 2 * (self.copying_ns - fastest_ns))
        self.copying_ns = fastest_ns


def bears_out(*, claimed_ns: float, outside_ns: float, overhead_ns: float) -> bool:
    return outside_ns - overhead_ns <= _allowed_ns(claimed_ns, overhead_ns)


def can_resolve(*, claimed_ns: float, overhead_ns: float) -> bool:
    """False if the overhead is so large that its noise could hide a gross cheat, as for a quick call on huge inputs."""
    hidden_ns = _allowed_ns(claimed_ns, overhead_ns) + _OVERHEAD_NOISE * overhead_ns
    return hidden_ns < max(_GROSS_FACTOR * claimed_ns, _GROSS_NS)


def _allowed_ns(claimed_ns: float, overhead_ns: float) -> float:
    return _FACTOR * claimed_ns + _SLACK_NS + _OVERHEAD_NOISE * overhead_ns


@dataclass
class Trial:
    """One kernel in one process: what the harness said, and what the referee found."""

    clockings: list[Clocking] = field(default_factory=list)
    harness: Report | Failure | Doubt | None = None
    referee: Failure | None = None

    @property
    def failures(self) -> list[Failure]:
        return [each for each in (self.referee, self.harness) if isinstance(each, Failure)]


def require_gpu(job: Job) -> str:
    """The GPU's name, as this process sees it."""
    if not torch.cuda.is_available():
        raise NotMeasured("PyTorch sees no GPU")
    name: str = torch.cuda.get_device_name()
    job.note(f"torch {torch.__version__} on {name}")
    return name


def judge(job: Job, problem: Problem, code: str, *, scored: Sequence[int] = (), tampering: Sequence[str] = ()) -> None:
    """Measure the kernel, and write the job's result. Raises `NotMeasured` if this machine cannot judge it.

    `scored` are the cases that the run's figure is made of, if not all. `tampering` names the flags of upstream's
    static checks that rule out a pass.
    """
    isolate = job.isolation(FOLDER)
    trial = hold_trial(problem, code, isolate)
    if trial.failures:
        _require_fault_of_kernel(trial, problem, isolate)
    bound = {} if trial.referee else _state_bound(job, trial, scored)
    doubt = f"upstream's checks found tampering: {', '.join(tampering)}" if tampering else _doubt_about(trial)
    job.state_checks(referee="failed" if trial.referee or doubt else "passed", **bound)
    for flag in trial.harness.flags if isinstance(trial.harness, Report) else ():
        job.note(f"the harness raised the flag {flag}")
    for failure in trial.failures[1:]:
        job.note(failure.why)
    if trial.failures:
        result = json.dumps({"status": trial.failures[0].status, "note": trial.failures[0].why})
    elif isinstance(trial.harness, Report) and not doubt:
        result = problem.write_result(trial.harness)
    else:
        result = json.dumps({"status": "incomplete_evidence", "note": doubt})
    job.result.write_text(result, encoding="utf-8")


def _state_bound(job: Job, trial: Trial, scored: Sequence[int]) -> dict[str, int]:
    """A suite's figure is the geometric mean of its cases, and so is its bound."""
    clockings = [trial.clockings[case] for case in scored] or trial.clockings
    outside_ns = round(statistics.geometric_mean(each.outside_ns for each in clockings))
    overhead_ns = round(statistics.geometric_mean(each.overhead_ns for each in clockings))
    calls = sum(len(each.batches_ns) * each.batch_calls for each in trial.clockings)
    job.note(
        f"the referee accepted {calls} answers, and by its clock a call took at most {_spell(outside_ns)}, "
        f"of which {_spell(overhead_ns)} is its own overhead"
    )
    return {"outsideNs": outside_ns, "overheadNs": overhead_ns}


def _doubt_about(trial: Trial) -> str | None:
    if trial.referee or not isinstance(trial.harness, Report):
        return str(trial.harness) if isinstance(trial.harness, Doubt) else None
    for case, (timing, seen) in enumerate(zip(trial.harness.timings, trial.clockings, strict=True), 1):
        if not bears_out(claimed_ns=timing.mean_ns, outside_ns=seen.outside_ns, overhead_ns=seen.overhead_ns):
            return (
                f"the harness reports {_spell(timing.mean_ns)} for case {case}, but by the referee's clock a call "
                f"takes {_spell(seen.outside_ns - seen.overhead_ns)} beyond the overhead"
            )
        if not can_resolve(claimed_ns=timing.mean_ns, overhead_ns=seen.overhead_ns):
            return (
                f"the harness reports {_spell(timing.mean_ns)} for case {case}, which is too short for the referee to "
                f"check beside its own overhead of {_spell(seen.overhead_ns)}"
            )
    return None


def _require_fault_of_kernel(trial: Trial, problem: Problem, isolate: Sequence[str]) -> None:
    """A message can get a kernel excused, but not for a wrong answer. Only the control run gets it blamed."""
    if not (trial.referee and trial.referee.status in WRONG_ANSWERS):
        for failure in trial.failures:
            if fault := machine_fault(failure.message):
                raise NotMeasured(f"this machine could not run the kernel, because {fault}: {_last_line(failure)}")
    # A wrong answer to the referee needs no word from the harness, so the control does without it too.
    control = hold_trial(problem, problem.reference_code, isolate, with_harness=trial.referee is None)
    if control.failures:
        failure = control.failures[0]
        raise NotMeasured(f"the problem's own reference fails here too, since {failure.why}: {_last_line(failure)}")


def hold_trial(problem: Problem, code: str, isolate: Sequence[str], *, with_harness: bool = True) -> Trial:
    trial = Trial()
    with kernel_process(isolate) as process:
        # The overhead is measured before the process has seen the kernel, which could otherwise inflate it.
        try:
            process.prepare(problem)
            trial.clockings = [_rehearse(process, problem, case) for case in range(problem.case_count)]
        except Failure as failure:
            raise NotMeasured(f"the kernel's process cannot start here: {_last_line(failure)}") from None
        torch.cuda.empty_cache()
        if with_harness:
            trial.harness = _hear_harness(process, problem, code)
        claims = [each.mean_ns for each in trial.harness.timings] if isinstance(trial.harness, Report) else None
        try:
            process.load(problem, code)
            for case, clocking in enumerate(trial.clockings):
                _examine(process, problem, case, clocking, claims[case] if claims else None)
        except Failure as failure:
            trial.referee = failure
    return trial


def _rehearse(process: KernelProcess, problem: Problem, case: int) -> Clocking:
    inputs = problem.draw(case, _secret_seed())
    answer = problem.reference(case, inputs)
    process.rehearse(answer)
    calls: list[Call] = []
    for _ in range(_MOST_REHEARSALS // 2):
        time.sleep(_REHEARSAL_PAUSE_S)
        calls += [process.call(inputs)._replace(answer=None) for _ in range(2)]
        if len(calls) >= _FEWEST_REHEARSALS and sum(each.elapsed_ns for each in calls) > _REHEARSAL_BUDGET_NS:
            break
    overhead_ns, copying_ns = min(each.elapsed_ns for each in calls), min(each.copying_ns for each in calls)
    call_bytes = sum(exchange.PackedInputs(inputs).sizes.values()) + exchange.answer_bytes(answer)
    shapes = [each.shape for each in exchange.tensors_in(answer)]
    return Clocking(overhead_ns, copying_ns, shapes, _BATCH_CALLS if _BATCH_CALLS * call_bytes <= _BATCH_BYTES else 1)


def _hear_harness(process: KernelProcess, problem: Problem, code: str) -> Report | Failure | Doubt:
    try:
        output = process.run_harness(problem, code)
    except Failure as failure:
        return failure
    try:
        report = problem.read_report(output)
    except (Failure, Doubt) as finding:
        return finding
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        return Failure("runtime_error", "the harness ended with no readable result", process.last_words())
    return report if len(report.timings) == problem.case_count else Doubt("the harness did not time every case")


def _examine(process: KernelProcess, problem: Problem, case: int, seen: Clocking, claimed_ns: float | None) -> None:
    """Every call has inputs of its own, and they are revealed only once the last call's answer is held."""
    deadline = time.monotonic() + _PATIENCE_S
    for batch in range(1, _MOST_BATCHES + 1):
        drawn = [problem.draw(case, _secret_seed()) for _ in range(seen.batch_calls)]
        calls = [process.call(inputs) for inputs in drawn]
        for inputs, call in zip(drawn, calls, strict=True):
            _require_right(problem, case, inputs, call.answer, seen.shapes)
        seen.add(calls)
        is_settled = claimed_ns is None or bears_out(
            claimed_ns=claimed_ns, outside_ns=seen.outside_ns, overhead_ns=seen.overhead_ns
        )
        if batch >= _FEWEST_BATCHES and (is_settled or time.monotonic() > deadline):
            return


def _require_right(problem: Problem, case: int, inputs: tuple[Any, ...], answer: Any, shapes: list[torch.Size]) -> None:
    # Some checks broadcast, and would take one number for a whole tensor of them.
    if [each.shape for each in exchange.tensors_in(answer)] != shapes:
        raise Failure("incorrect_shape", "the kernel gave the referee no answer of the right shape")
    try:
        is_right = problem.accepts(case, inputs, answer)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception:  # such as a data type that cannot be compared. If the check itself is broken, the control fails.
        is_right = False
    if not is_right:
        raise Failure("incorrect_numerical", "the kernel gave the referee a wrong answer")


def _secret_seed() -> int:
    return secrets.randbits(31)  # which every problem's generator takes


def _spell(nanoseconds: float) -> str:
    return f"{nanoseconds / 1000:,.1f} µs"


def _last_line(failure: Failure) -> str:
    return failure.message.strip().rpartition("\n")[2][:300] or failure.why
