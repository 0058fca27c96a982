"""Files named on the command line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cli.output import note, progress
from ledger.errors import Unreadable
from ledger.files.catalogue import is_catalogue
from ledger.files.found import Found
from ledger.files.reader import read_manifests
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest


def manifests_in(names: Iterable[str]) -> list[Found]:
    """Everything in the files and folders, read to the end before anything is done with it."""
    found: list[Found] = []
    for name in names:
        found += _in_folder(Path(name)) if Path(name).is_dir() else _in_file(InputFile(name))
    return found


def only_manifest(found: Iterable[Found], kind: str, file: str) -> Manifest:
    matching = {each.manifest.digest: each.manifest for each in found if each.manifest.kind == kind}
    if len(matching) != 1:
        raise Unreadable("NOT_ONE_MANIFEST", file, f"must hold one {kind}, but holds {len(matching)}")
    return next(iter(matching.values()))


def _in_file(file: InputFile) -> list[Found]:
    if not is_catalogue(file.start()):
        return read_manifests(file)
    with progress(f"Reading {file.name}") as advance:
        return read_manifests(file, lambda lines: advance(lines, 0))


def _in_folder(folder: Path) -> list[Found]:
    """A folder may also hold a README or a picture. A broken manifest in it is still an error."""
    found: list[Found] = []
    for path in _files_under(folder):
        try:
            found += _in_file(InputFile(path))
        except Unreadable as error:
            if error.code not in ("NO_MANIFEST", "BINARY_FILE"):
                raise
            note(f"skipped {path}: it holds no manifest")
    if not found:
        raise Unreadable("NO_MANIFEST", str(folder), "holds no manifest")
    return found


def _files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts):
            yield path
