"""Holding a harness's raw output to the result that its runner signed."""

import msgspec

from kiledger.harness.formats import read_result
from kiledger.harness.reading import INCOMPLETE, Choice, Original
from kiledger.harness.results import figures_of
from kiledger.harness.sources import Figure
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement


class Recheck(msgspec.Struct, frozen=True):
    """In each figure, `run` is what was signed and `source` what the file gives."""

    figures: list[Figure]
    remarks: list[str]


def recheck(signed: BenchmarkRun, output: InputFile, original: Original, choice: Choice) -> Recheck:
    evidence = (signed.evidence.logs, signed.evidence.raw_samples) if signed.evidence else ()
    stated = [each.digest for each in (*evidence, signed.timing.raw_samples if signed.timing else None) if each]
    same_file = output.digest in stated
    figures = [Figure("digest", output.digest if same_file else next(iter(stated), None), output.digest, same_file)]
    if signed.status == INCOMPLETE:  # for a cause that may lie outside the file, such as a crash
        return Recheck(figures, ["the result is incomplete_evidence, so it states no value to recompute"])
    try:
        reading = read_result(output.text(), output.name, original, choice)
    except LedgerError as error:
        if same_file:
            raise
        return Recheck(figures, [str(error)])
    figures.append(Figure("status", signed.status, reading.status, signed.status == reading.status))
    if primary := primary_measurement(signed):
        bare = {**msgspec.to_builtins(signed), "timing": None, "measurements": None, "status": reading.status}
        again = primary_measurement(msgspec.convert(bare | figures_of(reading, original.spec), BenchmarkRun))
        name = f"{primary.metric}, {primary.statistic} ({primary.unit})"
        figures.append(Figure(name, primary.value, again.value if again else None, primary == again))
    return Recheck(figures, reading.remarks)
