"""Rows of the KernelBot dataset: a GPU Mode submission's `eval.py` keys, with its id, score and GPU."""

from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kiledger.harness import gpumode
from kiledger.harness.hardware import other_hardware
from kiledger.harness.reading import (
    INCOMPLETE,
    Choice,
    Original,
    Reading,
    ambiguous,
    distinct,
    listed,
    no_entry,
    one_of,
)
from ledger.shapes import convert

DATASET: Final = "KernelBot dataset rows"


class _System(msgspec.Struct):
    gpu: str | None = None
    torch: str | None = None


class Row(msgspec.Struct):
    run_result: dict[str, str | int | float | None] | None = None
    submission_id: int | str | None = None
    run_mode: str | None = None
    run_passed: bool | None = None
    run_score: float | None = None  # seconds
    run_system_info: _System | None = None

    @property
    def hardware(self) -> list[str]:
        return distinct([self.run_system_info.gpu if self.run_system_info else None])


def rows_among(values: Sequence[tuple[int, Any]]) -> list[Row]:
    """From a reply of the dataset's server, from rows alone, or from a bare `run_result`."""
    rows: list[Row] = []
    for _, value in values:
        listing = value.get("rows", [value]) if isinstance(value, dict) else value
        for item in listing if isinstance(listing, list) else ():
            row = item.get("row", item) if isinstance(item, dict) else None
            if isinstance(row, dict) and row.keys() & {"run_result", "benchmark-count", "test-count"}:
                rows.append(convert(row if "run_result" in row else {"run_result": row}, Row, f"rows[{len(rows)}]"))
    return rows


def own_submission(original: Original) -> str:
    return (original.native.external_id or "").removeprefix("submission/")


def choose_row(rows: Sequence[Row], original: Original, choice: Choice) -> Row:
    """The run's own submission if the file has it. A submission has a row for each mode and GPU."""
    present, own = list(dict.fromkeys(str(row.submission_id) for row in rows)), own_submission(original)
    wanted = choice.solution or (own if own in present else None)
    if wanted is None and present[1:]:
        raise ambiguous(f"holds {len(present)} submissions, and not the run's own", present, "--solution")
    if wanted is not None and wanted not in present:
        raise no_entry(f"has no submission {wanted}, only {listed(present)}")
    rows = [row for row in rows if wanted in (None, str(row.submission_id))]
    if stated := original.platform:
        rows = [row for row in rows if not other_hardware(row.hardware, stated.hardware)] or rows
    # A kernel that fails its tests has no valid timing.
    if choice.repeat is None and (
        failed := [row for row in rows if row.run_mode == "test" and row.run_passed is False]
    ):
        return failed[0]
    for mode in ("leaderboard", "benchmark"):
        if timed := [row for row in rows if row.run_mode == mode]:
            return one_of(timed, choice.repeat, f"{mode} runs of the submission")
    return one_of(rows, choice.repeat, "runs of the submission")


def read_row(row: Row, original: Original) -> Reading:
    keys = {key: str(value).strip() for key, value in (row.run_result or {}).items() if value is not None}
    if row.run_passed is not None:  # the dataset keeps `check` in a column of its own
        keys["check"] = keys.get("check", "pass") if row.run_passed else "fail"
    submission = None if row.submission_id is None else f"submission {row.submission_id}"[:200]
    torch = row.run_system_info.torch if row.run_system_info else None
    blank = Reading(
        DATASET,
        "no case",
        INCOMPLETE,
        hardware=row.hardware,
        libraries={"torch": torch} if torch else {},
        solution=submission,
    )
    reading = gpumode.read_keys(keys, original, blank)
    return replace(reading, metrics={**reading.metrics, "leaderboard_score_s": row.run_score})
