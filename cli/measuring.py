"""Reading a harness's file for a run that is named on the command line, with the flags that choose its entry."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from cli import output
from cli.inputs import manifests_in, only_manifest
from cli.options import typed_among
from kiledger.arguments import is_file
from kiledger.harness import kernelbench
from kiledger.harness.formats import is_own_solution, read_result, reading_file, result_values, searches_for
from kiledger.harness.hardware import other_hardware
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading
from kiledger.harness.sources import Figure, spell
from kiledger.names import only_run, run_digest
from ledger.errors import LedgerError, NotFound, Unreadable
from ledger.files.source import STDIN, InputFile
from ledger.manifests.manifest import Manifest, named_digests

if TYPE_CHECKING:
    from kiledger.client.client import LedgerClient


def choice_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that choose among a file's entries. The command receives them as `choice`."""

    @wraps(command)
    def run(**given: Any) -> None:
        choice = Choice(**{name: given.pop(name) for name in Choice.__struct_fields__})
        command(choice=choice, **given)

    for option in (
        click.option("--repeat", type=click.IntRange(1), metavar="N", help="Which repeat, if the file has several."),
        click.option("--sample", type=int, metavar="ID", help="Which sample_id of KernelBench's eval results."),
        click.option("--solution", metavar="NAME", help="Which solution's traces."),
        click.option("--problem", metavar="NAME", help="Which problem in the file, if the run names none."),
    ):
        run = option(run)
    return run


def refuse_without_from(*more: str) -> None:
    """For a command that was given no harness file: flags that concern one must not be silently ignored."""
    if typed := typed_among(*Choice.__struct_fields__, *more):
        raise click.UsageError(f"--{typed[0]} applies only to a harness's file; give one as --from FILE.")


def names_file(run: str) -> bool:
    return run == STDIN or is_file(run)


def original_of(run: str, client: "LedgerClient | None") -> Original:
    """The run and the manifests it names: from its file if RUN is one, and the rest from the ledger."""
    manifests: dict[str, Manifest] = {}
    if names_file(run):
        found = manifests_in([run])
        digest, manifests = only_run(found, run), {each.manifest.digest: each.manifest for each in found}
    elif client is None:
        raise Unreadable("BAD_RUN", run, "cannot be looked up offline; give a file that holds the run")
    else:
        digest = run_digest(run, client)
        try:
            manifests[digest] = client.manifest(digest)
        except NotFound:
            raise NotFound("UNKNOWN_RUN", run, "is not an ingested run") from None
    if client and (lacking := [each for each in named_digests(manifests[digest]) if each not in manifests]):
        manifests |= {each: client.manifest(each) for each in client.held(lacking)}
    return Original.among(manifests, digest)


def environment_in(name: str) -> Manifest:
    return only_manifest(manifests_in([name]), "ExecutionEnvironment", name)


def reading_of(file: InputFile, original: Original, choice: Choice) -> Reading:
    return _with_variant(read_result(file.text(), file.name, original, choice), file, original)


def measured_runs(file: InputFile, client: "LedgerClient", choice: Choice) -> Iterator[tuple[Original, Reading | str]]:
    """Each run that the file has an entry for, with the reading, or else why that is no measurement of this run."""
    with reading_file(file.name):
        searches = searches_for(values := result_values(text := file.text()))
    runs = {run.digest: run for search in searches for run in client.runs(**search) if run.cohort}
    manifests = client.manifests(
        list({*runs, *(each for run in runs.values() for each in run.identity.digests.values())})
    )
    for original in (Original.among(manifests, digest) for digest in runs):
        try:
            reading = _with_variant(read_result(text, file.name, original, choice, values), file, original)
        except LedgerError as error:
            if error.code == "AMBIGUOUS_ENTRY":
                yield original, error.why
            elif error.code != "NO_ENTRY":
                raise
        else:
            yield original, _why_not_its_own(reading, original) or reading


def _why_not_its_own(reading: Reading, original: Original) -> str | None:
    if reading.other_variant or not (reading.format == kernelbench.BASELINE or is_own_solution(reading, original)):
        return "the file does not show that it timed this run's kernel; attest to the run by name if it did"
    if original.platform and other_hardware(reading.hardware, original.platform.hardware):
        return "the run used other hardware"
    return "the harness gave no usable result" if reading.status == INCOMPLETE else None


def _with_variant(reading: Reading, file: InputFile, original: Original) -> Reading:
    if reading.format == kernelbench.BASELINE:
        # Eager and compiled timings look alike. Only the file's name tells them apart.
        given, cited = map(_baseline_name, (file.name, original.native.benchmark or ""))
        if given and cited and given != cited:
            caveat = f"the run is from {cited}.json, and {given}.json may time another variant"
            return replace(reading, caveats=[*reading.caveats, caveat], other_variant=True)
    return reading


def figure_table(figures: Iterable[Figure], stated: str, recomputed: str) -> None:
    rows = ((each.name, spell(each.run), spell(each.source), "same" if each.same else "DIFFERS") for each in figures)
    output.table(["Figure", stated, recomputed, "Outcome"], rows)


def _baseline_name(path: str) -> str | None:
    """Without what saving a copy adds, such as " (1)" or ".gz"."""
    name = re.match(r"baseline_time_\w+", PurePath(path).name.lower())
    return name[0] if name else None
