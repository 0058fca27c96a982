"""`kiledger retract`, `supersede`, `reinstate`, `redact` and `resolve`.

`kiledger correct`.
"""

from typing import Any, get_args

import click

from cli import output
from cli.inputs import manifests_in
from cli.measuring import names_file
from cli.naming import event_of_run, key_id_of, only_run, run_digest
from cli.options import dry_run_option
from cli.output import counted
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from kiledger.client.client import LedgerClient, changed_metadata
from ledger.errors import NotFound, Unreadable, errors_within
from ledger.events import predicates as p
from ledger.events.predicates import ManifestCorrected
from ledger.files.source import InputFile
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import Manifest
from ledger.shapes import convert
from ledger.strict_json import check_values, parse_json
from projections.search_words import pasted_id

_reason_option = click.option("--reason", required=True, help="Why. This is public and permanent.")
_event_argument = click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")


@click.command()
@click.argument("run")
@_reason_option
@signing_options
def retract(signer: Signer, run: str, reason: str) -> None:
    """Take a run out of the rankings. Its level and history stay. Needs the role maintainer."""
    signer.record(p.RunRetracted(reason=reason), run_digest(run, signer.client), "Run retracted.")


@click.command()
@click.argument("run")
@click.option("--by", required=True, metavar="RUN", help="The standing run that replaces it.")
@_reason_option
@signing_options
def supersede(signer: Signer, run: str, by: str, reason: str) -> None:
    """Replace a run with another in the rankings. Needs the role maintainer."""
    predicate = p.RunSuperseded(by=run_digest(by, signer.client), reason=reason)
    signer.record(predicate, run_digest(run, signer.client), "Run superseded.")


@click.command()
@click.argument("run")
@_reason_option
@signing_options
def reinstate(signer: Signer, run: str, reason: str) -> None:
    """Undo a run's retraction and supersession. Needs the role admin."""
    signer.record(p.RunReinstated(reason=reason), run_digest(run, signer.client), "Run reinstated.")


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN] EVENT")
@click.option("--by-key", metavar="KEY", help="In place of an event: every note and report that this key filed.")
@click.option("--yes", is_flag=True, help="With --by-key: do not ask first.")
@_reason_option
@dry_run_option
@signing_options
def redact(signer: Signer, names: tuple[str, ...], by_key: str | None, yes: bool, reason: str, dry_run: bool) -> None:
    """Erase the text of an attestation or report for good. All proofs still hold. Needs the role maintainer.

    EVENT is an event id, its prefix or its index, as `history` shows them.
    """
    if bool(names) == bool(by_key):
        raise click.UsageError("Give an EVENT, or else --by-key KEY.")
    if by_key:
        client = signer.connected("--by-key")
        key_id = key_id_of(by_key, client)
        filed = [each for kind in sorted(p.ERASABLE) for each in client.events(type=kind, signer=key_id)]
        planned = [
            Planned(
                each.subject,
                p.ContentRedacted(event=each.event, reason=reason),
                f"erase event {each.index}, {each.type}",
            )
            for each in filed
            if each.payload is not None
        ]
        output.note(f"{key_id} has {counted(len(planned), 'note or report', 'notes and reports')} to erase.")
        if planned and not (yes or dry_run):
            click.confirm("Erase them for good?", abort=True, err=True)
        skipped = [Skipped(each.subject, "erased already") for each in filed if each.payload is None]
        record_all(signer, "redaction", planned, skipped, dry_run=dry_run)
        return
    run, event = event_of_run(names, signer.client, *sorted(p.ERASABLE))
    redaction = p.ContentRedacted(event=event, reason=reason)
    if dry_run:
        record_all(signer, "redaction", [Planned(run, redaction, f"erase {event}")], [], dry_run=True)
    else:
        signer.record(redaction, run, "Content erased.")


@click.command()
@_event_argument
@click.option("--outcome", required=True, type=click.Choice(get_args(p.ReportOutcome)))
@click.option("--note", help="What was done. This is public and permanent.")
@signing_options
def resolve(signer: Signer, names: tuple[str, ...], outcome: p.ReportOutcome, note: str | None) -> None:
    """Close a report. Needs the role maintainer."""
    run, event = event_of_run(names, signer.client, p.ReportFiled.TYPE)
    signer.record(p.ReportResolved(event=event, outcome=outcome, note=note), run, f"Report {outcome}.")


@click.command()
@click.argument("manifest", metavar="DIGEST")
@click.option("--title")
@click.option("--name")
@click.option("--description")
@click.option(
    "--author", "authors", multiple=True, metavar="NAME|@GITHUB", help="Replaces the authors. May be repeated."
)
@click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", help="Sets one; KEY= removes it. May be repeated."
)
@click.option("--metadata", "metadata_file", metavar="FILE", help="The whole new metadata, as JSON, to start from.")
@click.option("--reason", required=True, help="Why. This is public and permanent.")
@signing_options
def correct(
    signer: Signer,
    manifest: str,
    authors: tuple[str, ...],
    labels: tuple[str, ...],
    metadata_file: str | None,
    reason: str,
    **texts: str | None,
) -> None:
    """Correct a manifest's metadata. No digest, level or rank changes. Needs the role maintainer, and policy v2.

    DIGEST names any manifest, or a run in any of the usual ways. What is not given stays, and an empty text removes it.
    """
    shown = _manifest(manifest, signer.client)
    start = shown.with_metadata(_metadata_in(InputFile(metadata_file))) if metadata_file else shown
    changes: dict[str, Any] = {name: text or None for name, text in texts.items() if text is not None}
    if authors:
        changes["authors"] = [
            {"github": each[1:]} if each[0] == "@" else {"name": each} for each in authors if each
        ] or None
    if labels:
        changes["labels"] = _with_labels(start.metadata.labels or {}, labels) or None
    metadata = changed_metadata(start, changes)
    if metadata == shown.metadata:
        if not (changes or metadata_file):
            raise click.UsageError("Give what to change, such as --title or --author.")
        unchanged = {"new": False, "digest": shown.digest}
        output.result(unchanged, lambda: output.say("The metadata is so already; nothing was appended."))
        return
    signer.record(ManifestCorrected(metadata=metadata, reason=reason), shown.digest, "Metadata corrected.")


def _manifest(name: str, client: LedgerClient | None) -> Manifest:
    """As the ledger shows it now. Offline, a file must say that."""
    if names_file(name):
        found = manifests_in([name])
        manifests = {each.manifest.digest: each.manifest for each in found}
        digest = only_run(found, name) if len(manifests) > 1 else next(iter(manifests))
        return client.manifest(digest) if client else manifests[digest]
    if client is None:
        raise Unreadable("BAD_RUN", name, "cannot be looked up offline; give a file that holds the manifest")
    if (digits := pasted_id(name)) and "-" not in digits:
        try:
            return client.manifest(digits)
        except NotFound:
            if len(digits) > 8:  # KernelIndex's own id is printed with 8 digits
                raise
    return client.manifest(run_digest(name, client))


def _metadata_in(file: InputFile) -> Metadata:
    with errors_within(file.name):
        document = parse_json(file.text().encode(), "metadata")
        check_values([document], "metadata")
        return convert(document, Metadata, "metadata")


def _with_labels(labels: dict[str, str], given: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise click.BadParameter("must be KEY=VALUE", param_hint="--label")
    changed = labels | dict(each.split("=", 1) for each in given)
    return {name: value for name, value in changed.items() if value or labels.get(name) == value}
