"""`kiledger check-source` and `derive`, which set a harness's file beside a run."""

import sys
from pathlib import Path

import click

from cli import output
from cli.inputs import manifests_in, only_manifest
from cli.measuring import choice_options, environment_in, figure_table, names_file, original_of
from cli.options import (
    LEDGER_PARAMETERS,
    Target,
    key_option,
    ledger_options,
    license_option,
    one_from_stdin,
    typed_among,
)
from cli.signing import private_key
from keys.ed25519 import PrivateKey
from kiledger.arguments import is_file
from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient, Submitted
from kiledger.harness import sources
from kiledger.harness.derived import derived_run, under_protocol
from kiledger.harness.formats import reading_of
from kiledger.harness.reading import Choice
from kiledger.harness.results import require_same_hardware
from kiledger.saving import saving
from ledger.durations import show_quantity
from ledger.errors import Unreadable, errors_within
from ledger.events.predicates import SourceChecked
from ledger.files.source import STDIN, InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement
from ledger.times import now


@click.command("check-source")
@click.argument("run")
@click.argument("file")
@click.option("--record", is_flag=True, help="Sign the outcome into the log. Needs the role ingester.")
@click.option("--keep", is_flag=True, help="With --record: also publish FILE as an artifact. Needs --license.")
@license_option
@choice_options
@key_option
@ledger_options
def check_source(
    target: Target,
    run: str,
    file: str,
    record: bool,
    keep: bool,
    licence: str | None,
    choice: Choice,
    key_name: str | None,
) -> None:
    """Recompute a run's figures from the source file that it cites. Exits with 1 if any differs.

    FILE is a KernelBench timing file, a SOL-ExecBench leaderboard reply, traces, or GPU Mode's output or dataset
    rows. If RUN is a file too, this works offline unless you give --record, --url or --data.
    """
    one_from_stdin([run, file, key_name])
    if keep != bool(licence) or (keep and not record):
        raise click.UsageError("To keep the file, give --record, --keep and --license ID together.")
    key = private_key(key_name, target) if record else None
    client = target.connect() if record or not names_file(run) or typed_among(*LEDGER_PARAMETERS) else None
    original, source = original_of(run, client), InputFile(file)
    check = sources.check_source(source.text(), source.name, original, choice)
    for remark in check.remarks:
        output.note(f"warning: {remark}")
    differences = check.differences
    checked = SourceChecked(
        snapshot_digest=source.digest, outcome="differs" if differences else "matches", differences=differences or None
    )
    if client and key and licence:
        snapshot = transfer.Artifact.of_input(source)
        transfer.publish(client, key, [snapshot], licences={snapshot.digest: licence})
    recorded = _record_once(client, checked, original.run.digest, key) if client and key else None

    def for_people() -> None:
        output.say(f"{check.format}: {check.entry}")
        figure_table(check.figures, "Run", "Source")
        count = output.counted(len(check.figures), "figure")
        output.say(
            f"The source differs in {len(differences)} of {count}."
            if differences
            else f"The source matches in all {count}."
        )
        if recorded:
            output.say(f"{'Recorded' if recorded.new else 'Already in the log'} at index {recorded.receipt.index}.")

    summary = {
        "run": original.run.digest,
        "format": check.format,
        "entry": check.entry,
        "snapshotDigest": source.digest,
        "outcome": checked.outcome,
        "differences": differences,
        "figures": check.figures,
        "warnings": check.remarks,
        **({"receipt": recorded.receipt, "new": recorded.new} if recorded else {}),
    }
    output.result(summary, for_people)
    if differences:
        sys.exit(1)


def _record_once(client: LedgerClient, checked: SourceChecked, run: str, key: PrivateKey) -> Submitted:
    """A nightly check of an unchanged file adds nothing to this key's last one."""
    own = [item for item in client.history(run) if (item.type, item.signer) == (checked.TYPE, key.id)]
    said = {"snapshotDigest": checked.snapshot_digest, "outcome": checked.outcome}
    if own and said.items() <= own[-1].details.items():
        return Submitted(client.event(own[-1].event)[1], new=False)
    return client.record(checked, subject=run, key=key)


@click.command()
@click.argument("run")
@click.option("--protocol", required=True, metavar="FILE", help="The BenchmarkProtocol that it was measured under.")
@click.option("--environment", required=True, metavar="FILE", help="The ExecutionEnvironment that it was measured in.")
@click.option("--from", "harness_file", required=True, metavar="FILE", help="What the harness wrote, or plain samples.")
@click.option(
    "--evidence-url", metavar="URL", help="Where that file is published. Without it, no raw evidence is claimed."
)
@click.option("-o", "--output", "out", required=True, metavar="FILE", help="Where to write the bundle, or -.")
@choice_options
@ledger_options
def derive(
    target: Target,
    run: str,
    protocol: str,
    environment: str,
    harness_file: str,
    evidence_url: str | None,
    out: str,
    choice: Choice,
) -> None:
    """Write a measurement under another protocol as a new run of RUN's implementation and workload.

    Nothing is signed or sent: ingest the bundle, then request a rerun of it. If RUN is a file, this works offline
    unless you give --url or --data.
    """
    inputs = [run, protocol, environment, harness_file]
    one_from_stdin(inputs)
    if is_file(out) and any(is_file(name) and Path(out).samefile(name) for name in inputs):
        raise Unreadable("FILE_EXISTS", out, "is read by this command; choose another name for its output")
    rules, place = only_manifest(manifests_in([protocol]), "BenchmarkProtocol", protocol), environment_in(environment)
    client = target.connect() if not names_file(run) or typed_among(*LEDGER_PARAMETERS) else None
    original, file = original_of(run, client), InputFile(harness_file)
    reading = reading_of(file, under_protocol(original, rules), choice)
    require_same_hardware(reading, place, file.name)
    with errors_within(file.name):
        derived = derived_run(
            reading,
            original,
            protocol=rules,
            environment=place,
            file_digest=file.digest,
            evidence_url=evidence_url,
            moment=now(),
        )
    warnings = list(reading.remarks)
    if (rules.digest, place.digest) == (original.spec.protocol_digest, original.spec.environment_digest):
        warnings.append("this is the run's own protocol and environment; to confirm the run, request a rerun of it")
    for warning in warnings:
        output.note(f"warning: {warning}")
    bundle = {"run": derived.document, "protocol": rules.document, "environment": place.document}
    text = output.indented_json(bundle)
    if out == STDIN:
        output.write_bytes(text)
        return
    with saving(Path(out)) as sink:
        sink.write(text)
    primary = primary_measurement(derived.spec_as(BenchmarkRun))

    def for_people() -> None:
        measured = f"{show_quantity(primary.value, primary.unit)} ({primary.statistic})" if primary else reading.status
        output.say(f"Wrote {out}. It is a run of its own, and changes nothing about the one that it is derived from.")
        output.fields([("run", derived.digest), ("measured", measured), ("derived from", original.run.digest)])
        output.say(f"Next: kiledger ingest {out}, then kiledger rerun request {out} --runner NAME")

    summary = {"file": out, "run": derived.digest, "derivedFrom": original.run.digest, "status": reading.status}
    output.result({**summary, "primary": primary, "warnings": warnings}, for_people)
