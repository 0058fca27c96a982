"""`kiledger correct`."""

from typing import Any

import click

from cli import output
from cli.inputs import manifests_in
from cli.measuring import names_file
from cli.naming import only_run, run_digest
from cli.signing import Signer, signing_options
from kiledger.client.client import LedgerClient, changed_metadata
from ledger.errors import NotFound, Unreadable, errors_within
from ledger.events.predicates import ManifestCorrected
from ledger.files.source import InputFile
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import Manifest
from ledger.shapes import convert
from ledger.strict_json import check_values, parse_json
from projections.words import pasted_id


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
