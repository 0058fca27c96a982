"""Reads manifests and signed events from the files and folders that are named on the command line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from cli.output import note, progress, show_error
from keys.dsse import Envelope
from keys.errors import FormatError
from kiledger.readers.found import FoundManifest, InvalidRow, OnInvalid, stop_at_invalid
from kiledger.readers.json_values import json_values
from kiledger.readers.reader import is_bystander, read_manifests
from ledger.errors import LedgerError, Refusal, Unreadable
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest

skip_invalid_option = click.option(
    "--skip-invalid", is_flag=True, help="List a catalogue's invalid rows, and go on without them."
)


def manifests_and_invalid_rows(names: Iterable[str], *, skip: bool) -> tuple[list[FoundManifest], list[InvalidRow]]:
    """`skip` is the value of --skip-invalid. Without it, the first invalid row of a catalogue is an error."""
    invalid: list[InvalidRow] = []

    def on_invalid(row: InvalidRow, error: Refusal) -> None:
        if not skip:
            why = f"{error.why}. To go on without the row {row.name} and any like it, add --skip-invalid"
            raise type(error)(error.code, error.where, why) from None
        note(f"skipped the row {row.name}: {row.file}: {error}")
        invalid.append(row)

    return manifests_in(names, on_invalid), invalid


def manifests_in(names: Iterable[str], on_invalid: OnInvalid = stop_at_invalid) -> list[FoundManifest]:
    """Every manifest in the files and folders. All are read first, so that every bad file is reported at once."""
    found: list[FoundManifest] = []
    errors: list[LedgerError] = []
    for name in names:
        before, folder = len(found) + len(errors), Path(name).is_dir()
        for path in _files_under(Path(name)) if folder else [name]:
            file = InputFile(path)
            try:
                found += read_manifests(file, progress, on_invalid=on_invalid)
            except LedgerError as error:
                if folder and is_bystander(file, error):
                    note(f"skipped {path}: it holds no manifest")
                else:
                    errors.append(error)
        if len(found) + len(errors) == before:
            errors.append(Unreadable("NO_MANIFEST", name, "holds no manifest"))
    for each in errors[:-1]:
        show_error(each)
    if errors:
        raise errors[-1]
    return found


def only_manifest(found: Iterable[FoundManifest], kind: str, file: str) -> Manifest:
    matching = {each.manifest.digest: each.manifest for each in found if each.manifest.kind == kind}
    if len(matching) != 1:
        raise Unreadable("NOT_ONE_MANIFEST", file, f"must hold one {kind}, but holds {len(matching)}")
    return next(iter(matching.values()))


def _files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts):
            yield path


def envelopes_in(file: InputFile) -> list[Envelope]:
    text, envelopes = file.text(), list[Envelope]()
    try:
        for line, value in json_values(text):
            try:
                envelopes += map(Envelope.from_json, value if isinstance(value, list) else [value])
            except FormatError as cause:
                raise Unreadable("MALFORMED_ENVELOPE", f"line {line}", f"is not a signed envelope: {cause}") from None
    except LedgerError as error:
        raise error.within(file.name) from None
    if not envelopes:
        raise Unreadable("MALFORMED_ENVELOPE", file.name, "holds no signed envelope; --sign-only writes one")
    return envelopes
