"""GPU Mode: the `key: value` lines that `eval.py` writes, in nanoseconds. A run is one case, or a suite's score."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Final

import msgspec
from msgspec.structs import replace

from kiledger.adapters.faults import machine_fault
from kiledger.harness.reading import (
    INCOMPLETE,
    Axes,
    Choice,
    Original,
    Reading,
    contradiction,
    describe_axes,
    geometric_mean,
    latency_ns,
    listed,
    no_entry,
    no_workload,
    noise_of,
    one_of,
)
from ledger.errors import Invalid, Unreadable
from ledger.manifests.benchmarks import RunStatus
from ledger.manifests.comparison import primary_measurement
from ledger.manifests.operations import WorkloadCase, WorkloadSuite

EVAL_OUTPUT: Final = "GPU Mode eval.py output"

_KEY: Final = r"(?:benchmark|test)(?:-count|\.[0-9]{1,6}\.\w+)"
_LINE: Final = re.compile(rf"^[ \t]*({_KEY}|check|error)[ \t]*:(.*)$", re.MULTILINE)
_SIGN: Final = re.compile(rf"^[ \t]*(?:{_KEY}[ \t]*:|check: (?:pass|fail)[ \t]*$)|\Aerror: .*\n?\Z", re.MULTILINE)
_CASE_KEY: Final = re.compile(r"((?:benchmark|test)\.[0-9]{1,6})\.(\w+)")
# KernelBot ranks by the last case unless a problem says otherwise, and the catalogue calls that `unspecified`.
_LAST_CASE: Final = "unspecified"


class _Case(msgspec.Struct):
    name: str  # such as `benchmark.0`
    members: dict[str, str]

    def __str__(self) -> str:
        return f"{self.name} ({describe_axes(self.axes)})"

    @property
    def axes(self) -> Axes:
        """The integer members of a spec such as `k: 7168; m: 1024`."""
        pairs = (part.partition(":") for part in self.members.get("spec", "").split(";"))
        integers = ((name, size) for name, _, size in pairs if re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", size))
        return frozenset((name.strip().lower(), int(size)) for name, size in integers)

    def number(self, member: str) -> float | None:
        text = self.members.get(member)
        if text is not None and not re.fullmatch(r"[0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][-+]?[0-9]{1,2})?", text):
            why = f"{text[:40]!r} is not a plain number; eval.py writes nanoseconds, with no unit and no comma"
            raise Unreadable("BAD_TIMING", f"{self.name}.{member}", why)
        return None if text is None else float(text)

    def time_ns(self, member: str) -> Fraction:
        return latency_ns(self.number(member) or 0, "ns", f"{self.name}.{member}")

    def contradiction(self) -> str | None:
        best, worst = (None if (time := self.number(name)) is None else Fraction(time) for name in ("best", "worst"))
        return contradiction(self.time_ns("mean"), best, worst)


def is_eval_output(text: str) -> bool:
    return bool(_SIGN.search(text))


def read_eval_output(text: str, original: Original, choice: Choice) -> Reading:
    """A file may hold several invocations, as KernelBot runs the tests before the benchmarks."""
    invocations = _invocations(text)
    timed = [each for each in invocations if any(key.startswith("benchmark") for key in each)]
    if timed and any(each not in timed and each.get("check") != "pass" for each in invocations):
        why = "holds a test run that did not pass beside a benchmark run; keep one harness run's lines"
        raise Unreadable("AMBIGUOUS_ENTRY", "", why)
    chosen = one_of(timed or invocations, choice.repeat, "measurements")
    unchecked = "eval.py names no problem, solution or hardware, so these were not checked"
    return read_keys(chosen, original, Reading(EVAL_OUTPUT, "no case", INCOMPLETE, caveats=[unchecked]))


def read_keys(keys: Mapping[str, str], original: Original, blank: Reading) -> Reading:
    """`blank` is the reading of a file that says nothing, with what is known from outside the keys."""
    native, cases, expected = original.native, _cases(keys), _expected(original)
    if native.benchmark and not native.source.startswith("gpumode"):
        raise no_entry(f"is from GPU Mode, but the run is of {native.benchmark} from {native.source}")
    failed = [case for case in cases if case.members.get("status") == "fail"]
    if failed and keys.get("check") != "pass":  # some problems write no `check` line after a failure
        return _failure(failed, cases, expected, blank)
    timed = [case for case in cases if case.name.startswith("benchmark") and "mean" in case.members]
    if gap := _gap(keys, len(timed), len(failed)):
        return replace(blank, cause=machine_fault(" ".join(keys.values())) or gap)
    if cause := next(filter(None, (case.contradiction() for case in timed)), None):
        return replace(blank, cause=cause)
    noises = (noise_of(case.number("mean") or 0, case.number("std"), case.number("runs")) for case in timed)
    blank = replace(blank, noise=max(filter(None, noises), default=None))
    if not expected:
        caveat = "the run's workload is missing, so the file's cases were not matched by axes"
        blank = replace(blank, caveats=[*blank.caveats, caveat])
    if original.workload.kind == "WorkloadCase" if original.workload else original.spec.timing:
        return _one_case(timed, expected, blank)
    primary = primary_measurement(original.spec)
    return _suite(timed, expected, blank, last_only=primary is not None and primary.statistic == _LAST_CASE)


def _invocations(text: str) -> list[dict[str, str]]:
    """Lines that are not the harness's, such as the rest of a long error, are passed over."""
    found: list[dict[str, str]] = [{}]
    for line in _LINE.finditer(text):
        key, value = line[1], line[2].strip()
        if key.endswith("-count") and found[-1].keys() & {key, "check"} and len(found[-1]) > 1:
            found.append({})
        if found[-1].setdefault(key, value) != value and key != "error":
            number = text.count("\n", 0, line.start()) + 1
            why = f"gives {key} a second value; keep one harness run's lines"
            raise Unreadable("AMBIGUOUS_ENTRY", f"line {number}", why)
    return found


def _cases(keys: Mapping[str, str]) -> list[_Case]:
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in keys.items():
        if parts := _CASE_KEY.fullmatch(key):
            members[parts[1]][parts[2]] = value
    return [_Case(name, members[name]) for name in sorted(members, key=lambda name: int(name.partition(".")[2]))]


def _expected(original: Original) -> list[Axes]:
    """The workload's cases in order. Empty if the ledger lacks it."""
    workload = original.workload.spec if original.workload else None
    if isinstance(workload, WorkloadSuite):
        return [frozenset(case.axes.items()) for case in workload.cases]
    return [frozenset(workload.axes.items())] if isinstance(workload, WorkloadCase) else []


def _gap(keys: Mapping[str, str], timed: int, failed: int) -> str | None:
    """Why keys that show no failure of the kernel are no pass either."""
    count = keys.get("benchmark-count", "")
    if "check" not in keys:
        return "the harness stopped before its `check` line"
    if keys["check"] != "pass" or "error" in keys:
        return "the harness reported an error, but no case that failed"
    if failed:
        return "a case failed, but `check` passed"
    if not timed:
        return "the harness timed no case"
    passed_tests = sum(key.startswith("test.") and key.endswith(".status") for key in keys)
    if keys.get("test-count", str(passed_tests)) != str(passed_tests):
        return "the harness stopped in the middle of its tests"
    if count != str(timed):
        return f"the file times {timed} cases, but its `benchmark-count` is {count[:20] or 'missing'}"
    return None


def _failure(failed: Sequence[_Case], cases: Sequence[_Case], expected: Sequence[Axes], blank: Reading) -> Reading:
    first = next((case for case in failed if not machine_fault(case.members.get("error", ""))), failed[0])
    # Tests use other sizes than benchmarks do, but the same names.
    if expected and first.axes and dict(first.axes).keys() not in [dict(axes).keys() for axes in expected]:
        raise _other_cases([first], expected[0])
    # The same names with none of the run's sizes may be another problem's benchmarks.
    if (
        expected
        and first.axes
        and first.name.startswith("benchmark")
        and all(each.axes not in expected for each in cases)
    ):
        raise _other_cases(cases, expected[0])
    error = first.members.get("error", "")
    if excuse := machine_fault(error):
        return replace(blank, entry=str(first), cause=excuse)
    wrong_shape = re.search(r"(?:shape|size) mismatch", error, re.IGNORECASE)
    status: RunStatus = "incorrect_shape" if wrong_shape else "incorrect_numerical"
    return replace(blank, entry=str(first), status=status, cause="the kernel failed the harness's check")


def _one_case(timed: Sequence[_Case], expected: Sequence[Axes], blank: Reading) -> Reading:
    if not expected and timed[1:]:
        raise no_workload()
    fitting = [case for case in timed if not expected or case.axes == expected[0]]
    if not fitting:
        raise _other_cases(timed, expected[0])
    if fitting[1:]:
        why = f"has the run's case {len(fitting)} times ({listed(case.name for case in fitting)}); keep one"
        raise Unreadable("AMBIGUOUS_ENTRY", "", why)
    (case,) = fitting
    names, runs = {"mean": "mean", "minimum": "best", "maximum": "worst"}, case.number("runs")
    return replace(
        blank,
        entry=str(case),
        status="passed",
        statistics={name: case.time_ns(member) for name, member in names.items() if member in case.members},
        count=int(runs) if runs and runs < 10**12 else None,
        metrics={f"{member}_ns": case.number(member) for member in ("mean", "best", "worst", "std", "err")},
    )


def _suite(timed: Sequence[_Case], expected: Sequence[Axes], blank: Reading, *, last_only: bool) -> Reading:
    expected = expected or [case.axes for case in timed]
    if not any(case.axes in expected for case in timed):
        raise _other_cases(timed, expected[-1])
    wanted = Counter(expected)
    if last_only:
        # Cases that share their axes are told apart by order. A ranked run times the last one alone.
        wanted = Counter({expected[-1]: wanted[expected[-1]] if timed[1:] else 1})
    chosen = [case for case in timed if case.axes in wanted]
    found = Counter(case.axes for case in chosen)
    if extra := found - wanted:
        why = f"times the case ({describe_axes(next(iter(extra)))}) more often than the suite lists it"
        raise Unreadable("AMBIGUOUS_ENTRY", "", why)
    if missing := wanted - found:
        lacking = listed(f"({describe_axes(axes)})" for axes in missing.elements())
        return replace(blank, cause=f"the file lacks {missing.total()} of {wanted.total()} cases: {lacking}")
    means = [case.time_ns("mean") for case in chosen]
    if last_only:
        statistics = {_LAST_CASE: means[-1], "mean": means[-1]}
        return replace(blank, entry=f"the last case, {chosen[-1]}", status="passed", statistics=statistics)
    if strays := len(timed) - len(chosen):
        blank = replace(blank, caveats=[*blank.caveats, f"cases that are not in the suite were left out: {strays}"])
    statistics = {"geomean": geometric_mean(means), "mean": sum(means, Fraction()) / len(means)}
    return replace(blank, entry=f"{len(means)} case{'s' * (len(means) != 1)}", status="passed", statistics=statistics)


def _other_cases(cases: Sequence[_Case], wanted: Axes) -> Invalid:
    found = listed(dict.fromkeys(f"({describe_axes(case.axes)})" for case in cases))
    return no_entry(f"does not have the run's case ({describe_axes(wanted)}), only {found}")
