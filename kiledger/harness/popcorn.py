"""What popcorn-cli saves with `--output`: KernelBot's report in Markdown, or a submission's scores as JSON.

The report is a JSON array of texts, one for each GPU and one for each secret run, with its brackets cut off and its
line breaks restored. Since June 2026, popcorn-cli saves the scores instead.
"""

import re
from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kiledger.adapters.faults import machine_fault
from kiledger.harness import gpumode
from kiledger.harness.hardware import other_hardware
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading, distinct, latency_ns, no_entry, one_of
from kiledger.harness.results import reported_figure, statistic_named
from ledger.durations import NS_PER_UNIT
from ledger.errors import Unreadable
from ledger.manifests.operations import WorkloadCase, WorkloadSuite
from ledger.shapes import convert

REPORT: Final = "popcorn-cli report"
SCORES: Final = "popcorn-cli scores"

# Only at the very start, so that a kernel cannot turn another harness's file into a report by printing one.
_TITLE: Final = re.compile(r'\s*\[?"?\*\*\w+ on [^\n*]+\*\*')
_NEXT_REPORT: Final = re.compile(r'",\s*"(?=\*\*)')
# From here on, a report holds whatever the kernel printed.
_PRINTED: Final = re.compile(r"^## (?:Program|Compiler) std(?:out|err):", re.MULTILINE)
_STOPPED: Final = re.compile(r"^# (?:Compilation|Running) failed|\A.*❌ failure", re.MULTILINE)
_FAILED_CASE: Final = re.compile(r"^[ \t]*❌ (?P<spec>.*?)(?P<timed> failed testing:)?[ \t]*$", re.MULTILINE)
_FAILED_STAGE: Final = re.compile(r"^> ❌ .*failed|\A.*❌ failure", re.MULTILINE)
_NUMBER: Final = r"[0-9]{1,15}(?:\.[0-9]{1,20})?"
_UNIT: Final = r"ns|[µμu]s|ms"
_MEAN: Final = re.compile(rf"⏱\ufe0f? (?P<mean>{_NUMBER})(?: ± (?P<err>{_NUMBER}))? (?P<unit>{_UNIT})")
_RANGE: Final = re.compile(rf"⚡\ufe0f? ({_NUMBER}) ({_UNIT}) 🐌 ({_NUMBER}) ({_UNIT})")
_SECRET_FAILED: Final = "KernelBot's secret run of the submission did not pass"
# KernelBot's names for its runners, where they are not the GPU's. `NVIDIA` does not say which GPU it has.
_GPU_OF_RUNNER: Final = {"NVIDIA": None, "B200_Nebius": "B200", "MI300": "MI300X"}


def is_report(text: str) -> bool:
    return bool(_TITLE.match(text))


def read_report(text: str, original: Original, choice: Choice) -> Reading:
    reports = _NEXT_REPORT.split(text.strip().replace("\\n", "\n"))
    secret = [each for each in reports if "(secret)" in each.partition("\n")[0]]
    public = [each for each in reports if each not in secret]
    if not public:
        raise no_entry("holds only the report of a secret run, which gives no timings")
    if stated := original.platform:
        public = [each for each in public if not other_hardware(_stated(each, "GPU"), stated.hardware)] or public
    reading = _read_one(one_of(public, choice.repeat, "reports"), original)
    if reading.status == "passed" and any(_FAILED_STAGE.search(each) for each in secret):
        return replace(reading, status=INCOMPLETE, statistics={}, cause=_SECRET_FAILED)
    return reading


def _read_one(report: str, original: Original) -> Reading:
    own = _PRINTED.split(report, maxsplit=1)[0]
    unchecked = "the report names no problem or solution, and rounds its timings to about three digits"
    libraries = {"torch": versions[0]} if (versions := _stated(own, "Torch")) else {}
    hardware = _stated(own, "GPU")
    blank = Reading(REPORT, "no case", INCOMPLETE, hardware=hardware, libraries=libraries, caveats=[unchecked])
    # A failure's message is the kernel's text too, so no timing is read from a report that has one.
    if failed := _FAILED_CASE.search(own):
        name = "benchmark.0" if failed["timed"] else "test.0"
        error = own[failed.end() :].partition("```")[0]
        keys = {f"{name}.spec": failed["spec"], f"{name}.status": "fail", f"{name}.error": error}
        if failed["timed"]:  # the cases that passed show whose benchmarks these are
            specs = re.findall(r"^(.+)\n *⏱", own, re.MULTILINE)
            keys |= {f"benchmark.{number}.spec": spec for number, spec in enumerate(specs, 1)}
        return gpumode.read_keys(keys, original, blank)
    if _STOPPED.search(own) or _FAILED_STAGE.search(own):
        return replace(blank, cause=machine_fault(report) or "KernelBot could not build or run the submission")
    heading = next((each for each in ("## Ranked Benchmark:", "## Benchmarks:") if each in own), None)
    if heading is None:
        return replace(blank, cause="the report times no case; submit with --mode benchmark or --mode leaderboard")
    if own.count(heading) > 1:
        raise Unreadable("AMBIGUOUS_ENTRY", "", f"has `{heading}` {own.count(heading)} times; keep one report")
    parts = own.partition(heading)[2].split("```")
    if len(parts) < 3:
        return replace(blank, cause="the report is cut off in the middle of its benchmarks")
    return _read_benchmarks(parts[1], original, blank)


def _stated(report: str, name: str) -> list[str]:
    return re.findall(rf"^\* {name}: `([^`\n]{{1,200}})`", report, re.MULTILINE)[:1]


def _read_benchmarks(block: str, original: Original, blank: Reading) -> Reading:
    """Each case is a line with its spec, one with its mean, and perhaps one with its range."""
    cases: list[dict[str, Any]] = []
    for line in filter(None, (" ".join(line.split()) for line in block.splitlines())):
        is_timed = bool(cases) and "mean" in cases[-1]
        if cases and not is_timed and (mean := _MEAN.fullmatch(line)):
            cases[-1] |= {name: _ns(mean[name], mean["unit"]) for name in ("mean", "err") if mean[name]}
        elif is_timed and (span := _RANGE.fullmatch(line)):
            cases[-1] |= {"best": _ns(span[1], span[2]), "worst": _ns(span[3], span[4])}
        elif line.startswith(("⏱", "⚡")) or (cases and not is_timed):
            why = f"{line[:60]!r} is not a timing as KernelBot writes one, such as `⏱ 20.0 ± 0.02 µs`"
            raise Unreadable("BAD_TIMING", f"benchmark {len(cases)}", why)
        else:
            cases.append({"spec": line})
    keys = {f"benchmark.{place}.{name}": str(said) for place, case in enumerate(cases) for name, said in case.items()}
    reading = gpumode.read_keys({**keys, "benchmark-count": str(len(cases)), "check": "pass"}, original, blank)
    noises = (case["err"] / case["mean"] for case in cases if case.get("err") and case["mean"])
    return replace(reading, noise=max(noises, default=None))


def _ns(digits: str, unit: str) -> float:
    return round(float(digits) * NS_PER_UNIT.get(unit, NS_PER_UNIT["us"]), 3)  # the default covers µs and μs


class _Run(msgspec.Struct):
    mode: str
    runner: str
    passed: bool
    secret: bool = False
    score: float | None = None  # seconds


class _Submission(msgspec.Struct):
    submission_id: int
    leaderboard: str
    runs: list[_Run]
    done: bool = True


def is_scores(document: Any) -> bool:
    return isinstance(document, dict) and document.keys() >= {"submission_id", "leaderboard", "runs"}


def read_scores(documents: Sequence[Any], original: Original, choice: Choice) -> Reading:
    """The lines above the JSON repeat its scores, and call each a geometric mean whether or not it is one."""
    submission = convert(one_of(documents, choice.repeat, "submissions"), _Submission, "")
    statistic = _scored_statistic(submission.leaderboard, original, choice)
    runners = distinct(run.runner for run in submission.runs)
    if stated := original.platform:
        runners = [each for each in runners if not other_hardware(_gpus(each, original), stated.hardware)] or runners
    blank = Reading(SCORES, "no score", INCOMPLETE, solution=f"submission {submission.submission_id}"[:200])
    if not submission.done or not runners:
        return replace(blank, cause="the submission had not finished")
    runner = one_of(runners, None if documents[1:] else choice.repeat, "runners' results")
    runs = [run for run in submission.runs if run.runner == runner]
    blank = replace(blank, hardware=_gpus(runner, original))
    if failed := [run for run in runs if not run.passed]:
        cause = "a run did not pass, and the file does not say whether the kernel or the machine was at fault"
        return replace(blank, cause=_SECRET_FAILED if all(run.secret for run in failed) else cause)
    scores = distinct(run.score for run in runs if run.mode == "leaderboard" and not run.secret)
    if not scores:
        return replace(blank, cause="the file holds no public score; submit with --mode leaderboard")
    if scores[1:]:
        raise Unreadable("AMBIGUOUS_ENTRY", "", f"has {len(scores)} public scores on {runner[:50]}; keep one")
    return replace(
        blank,
        entry=f"the public score on {runner[:50]}",
        status="passed",
        statistics={statistic: latency_ns(scores[0], "s", "score")},
        metrics={"leaderboard_score_s": scores[0]},
    )


def _scored_statistic(leaderboard: str, original: Original, choice: Choice) -> str:
    """The statistic that the run reports, provided that this leaderboard's score is one of that kind."""
    native, workload = original.native, original.workload.spec if original.workload else None
    problem, _, case = (native.benchmark or choice.problem or "").partition("/")
    if not problem:
        raise no_entry(f"is of {leaderboard[:100]}, but the run names no problem; give it with --problem")
    if problem.lower() != leaderboard.lower() or (native.benchmark and not native.source.startswith("gpumode")):
        raise no_entry(f"is of GPU Mode's {leaderboard[:100]}, but the run is of {problem}")
    if case or isinstance(workload, WorkloadCase):
        raise no_entry("holds only the leaderboard's score, but the run is of one case")
    reported = reported_figure(original.spec)
    scored = statistic_named(workload.aggregation.statistic) if isinstance(workload, WorkloadSuite) else None
    if reported is None or scored not in (None, reported[0]):
        raise no_entry("holds only the leaderboard's score, which is not the figure that the run reports")
    return reported[0]


def _gpus(runner: str, original: Original) -> list[str]:
    """KernelIndex records a run's runner as its form factor, which then says what a name like `MI300x8` means."""
    gpu, stated = _GPU_OF_RUNNER.get(runner, runner[:200]), original.platform.hardware if original.platform else None
    return distinct([stated.product if gpu and stated and stated.form_factor == f"runner:{runner}" else gpu])
