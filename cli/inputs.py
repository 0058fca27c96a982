"""Files named on the command line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cli.output import note, progress
from kiledger.readers.found import FoundManifest
from kiledger.readers.reader import is_bystander, read_manifests
from ledger.errors import LedgerError, Unreadable
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest


def manifests_in(names: Iterable[str]) -> list[FoundManifest]:
    """Everything in the files and folders, read to the end before anything is done with it."""
    found: list[FoundManifest] = []
    errors: list[LedgerError] = []
    for name in names:
        before, folder = len(found) + len(errors), Path(name).is_dir()
        for path in _files_under(Path(name)) if folder else [name]:
            file = InputFile(path)
            try:
                found += read_manifests(file, progress)
            except LedgerError as error:
                if folder and is_bystander(file, error):
                    note(f"skipped {path}: it holds no manifest")
                else:
                    errors.append(error)
        if len(found) + len(errors) == before:
            errors.append(Unreadable("NO_MANIFEST", name, "holds no manifest"))
    for each in errors[:-1]:
        note(f"error: {each}")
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
