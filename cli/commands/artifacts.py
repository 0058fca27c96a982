"""`kiledger artifact`: adding, fetching, listing and erasing the files behind the log's digests."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec

from cli import output
from cli.options import Target, dry_run_option, key_option, ledger_options, license_option
from cli.output import counted, short
from cli.signing import Signer, private_key, signing_options
from kiledger.artifacts import transfer
from kiledger.artifacts.finding import Finder
from kiledger.artifacts.transfer import Artifact
from kiledger.client.client import LedgerClient
from kiledger.names import artifact_digest, run_digest
from kiledger.saving import require_replaceable
from ledger.errors import Gone
from ledger.events import predicates as p
from ledger.files.source import STDIN
from ledger.limits import PAGE_ITEMS
from projections.views import ArtifactStatus, Page


@click.group()
def artifact() -> None:
    """Files that the log names by digest: kernels' code, snapshots, and the raw output of reruns. Needs policy v3."""


@artifact.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(exists=True, path_type=Path))
@license_option
@click.option("--as-is", is_flag=True, help="Publish each given file itself, even if it is a data set or a catalogue.")
@click.option("--again", is_flag=True, help="Also publish what a maintainer has erased. Needs the role maintainer.")
@dry_run_option
@key_option
@ledger_options
def add(
    target: Target,
    key_name: str | None,
    paths: tuple[Path, ...],
    licence: str | None,
    as_is: bool,
    again: bool,
    dry_run: bool,
) -> None:
    """Publish files and send their bytes. Needs the role ingester or runner.

    From a folder, the KernelBot dataset (as Parquet or rows) or a flashinfer-trace checkout, it takes only what some
    manifest names. If a PATH is KernelIndex's catalogue, its `artifacts` rows give the licences.
    """
    key, client, finder = private_key(key_name, target), target.connect(), Finder()
    transfer.require_artifacts(client)
    wanted, known, seen = _wanted(client, finder, (each for path in paths for each in finder.find(path, as_is=as_is)))
    for warning in finder.warnings:
        output.note(f"warning: {warning}")
    to_publish = ("unpublished", "erased") if again else ("unpublished",)
    new = [each for each in wanted if each.digest not in known or known[each.digest].state in to_publish]
    licences = _licences(new, finder.licences, licence, known)
    if dry_run:
        rows = [(short(each.digest), licences[each.digest], each.name) for each in new]
        planned = [{"digest": each.digest, "license": licences[each.digest], "file": each.name} for each in new]
        empty = "Nothing would be published."
        output.result(
            {"dryRun": True, "planned": planned}, lambda: output.table(["Digest", "Licence", "From"], rows, empty=empty)
        )
        return
    with output.progress("Uploading") as advance:
        done = transfer.publish(client, key, wanted, licences=licences, even_if_erased=again, progress=advance)
    held = len(wanted) - len(done.uploaded) - len(done.erased)

    def for_people() -> None:
        output.say(f"Published {len(done.published):,} and sent {len(done.uploaded):,}; {held:,} were held already.")
        output.say(f"{counted(done.runs_gained, 'run')} gained {'its' if done.runs_gained == 1 else 'their'} code.")
        if unnamed := seen - len(wanted):
            output.say(f"Left out {counted(unnamed, 'file or text', 'files or texts')} that no manifest names.")
        for each in (each for each in wanted if each.digest in finder.given):
            output.say(f"{each.digest}  {each.name}")

    output.result({**msgspec.to_builtins(done), "held": held, "unnamed": seen - len(wanted)}, for_people)
    if done.erased:
        output.note(f"warning: left out {counted(len(done.erased), 'artifact')} that a maintainer erased; see --again")
    if finder.given.intersection(done.erased):
        sys.exit(1)


def _wanted(
    client: LedgerClient, finder: Finder, found: Iterator[Artifact]
) -> tuple[list[Artifact], dict[str, ArtifactStatus], int]:
    """What was given by itself or is known to the ledger, the ledger's word on it, and how many were seen."""
    wanted, known, seen = dict[str, Artifact](), dict[str, ArtifactStatus](), set[str]()
    while batch := {each.digest: each for each in islice(found, PAGE_ITEMS)}:
        known |= transfer.look_up(client, batch.keys() - seen)
        wanted |= {digest: each for digest, each in batch.items() if digest in known or digest in finder.given}
        seen |= batch.keys()
    return list(wanted.values()), known, len(seen)


def _licences(
    new: Sequence[Artifact], catalogued: Mapping[str, str], given: str | None, known: Mapping[str, ArtifactStatus]
) -> dict[str, str]:
    """The catalogue's word comes first, then --license, then what the implementation's manifest states."""
    stated = {digest: status.license for digest, status in known.items()}
    found = {each.digest: catalogued.get(each.digest) or given or stated.get(each.digest) for each in new}
    lacking, answer = [each for each in new if not found[each.digest]], ""
    if lacking:
        question = f"No licence is known for {counted(len(lacking), 'artifact')}, such as one in {lacking[0].name}."
        if not sys.stdin.isatty():
            raise click.UsageError(f"{question} Give --license ID, or add KernelIndex's catalogue to the paths.")
        answer = click.prompt(f"{question} Under which may they be published", err=True)
    return {digest: licence or answer for digest, licence in found.items()}


@artifact.command()
@click.argument("name", metavar="DIGEST")
@click.option("-o", "--output", "out", required=True, metavar="FILE", help="Where to write it, or -.")
@ledger_options
def get(target: Target, name: str, out: str) -> None:
    """Fetch an artifact, and check its bytes against the digest. Needs no key."""
    client = target.connect()
    digest = artifact_digest(name, client)
    if out == STDIN:
        with TemporaryDirectory() as folder:
            transfer.save(client, digest, file := Path(folder, "artifact"))
            output.write_bytes(file.read_bytes())
        return
    require_replaceable(Path(out))
    transfer.save(client, digest, Path(out))
    output.result({"digest": digest, "file": out}, f"Wrote {out}, whose digest is {digest}.")


@artifact.command("list")
@click.argument("run")
@ledger_options
def list_artifacts(target: Target, run: str) -> None:
    """List the files that a run, its implementation and its reruns name."""
    client = target.connect()
    items = transfer.of_run(client, run_digest(run, client))
    rows = [(short(e.digest), e.role, e.state, e.license, e.request and short(e.request)) for e in items]
    headings = ["Digest", "Role", "State", "Licence", "Request"]
    output.result(Page(items), lambda: output.table(headings, rows, empty="This run names no files."))


@artifact.command()
@click.argument("name", metavar="DIGEST")
@click.option("--reason", required=True, help="Why. It stays in the log.")
@signing_options
def erase(signer: Signer, name: str, reason: str) -> None:
    """Delete an artifact's bytes, here and in every mirror. Its digest stays in the log. Needs the role maintainer."""
    digest = artifact_digest(name, signer.reader())
    signer.record(p.ArtifactErased(reason=reason), digest, "The artifact is erased.")
    if signer.client:
        with suppress(Gone):  # a server deletes the bytes before it gives that answer
            signer.client.http.request("GET", f"/v1/artifacts/{digest}")
