"""Finding kernels' code in files, folders and data sets, and the licences that KernelIndex's catalogue states for it.

Nothing here has to be sure what a text is. Only a text whose digest some manifest names is ever taken from a data set.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from kiledger.artifacts.transfer import Artifact
from kiledger.readers.catalogue import is_catalogue, records_in
from kiledger.readers.json_values import json_line, json_values
from ledger.errors import LedgerError, TooLarge, Unreadable, errors_within
from ledger.files.source import InputFile
from ledger.limits import ARTIFACT_BYTES

_PARQUET: Final = b"PAR1"
# A row of the KernelBot dataset, or a solution of flashinfer-trace, has one of these members.
_DATA_SET: Final = re.compile(rb'\A(?:```\w*\s+)?[\[{].*"(?:submission_id|code_id|entry_point|sources)"\s*:', re.DOTALL)


class Finder:
    def __init__(self) -> None:
        # By digest, from the `artifacts` rows of any catalogue that was met.
        self.licences: Final[dict[str, str]] = {}
        # The files that were given by themselves, and are neither a data set nor a catalogue.
        self.given: Final[set[str]] = set()
        self.warnings: Final[list[str]] = []

    def find(self, path: Path, *, as_is: bool = False) -> Iterator[Artifact]:
        """Everything under the path that may be an artifact."""
        if path.is_dir():
            for file in sorted(path.rglob("*")):
                if file.is_file() and ".git" not in file.relative_to(path).parts:
                    yield from self._in_folder(file)
            return
        texts = None if as_is else self._texts_in(path)
        if texts is None:
            self.given.add((whole := Artifact.of_file(path)).digest)
            yield whole
        else:
            yield from texts

    def _in_folder(self, file: Path) -> Iterator[Artifact]:
        if file.stat().st_size <= ARTIFACT_BYTES:
            yield Artifact.of_file(file)
        try:
            yield from self._texts_in(file) or ()
        except LedgerError as error:
            self.warnings.append(f"skipped what is inside {error}")

    def _texts_in(self, path: Path) -> Iterator[Artifact] | None:
        """None unless the file is a data set or a catalogue."""
        with path.open("rb") as stream:
            if stream.read(len(_PARQUET)) == _PARQUET:
                return _in_parquet(path)
        try:
            start = (file := InputFile(path)).start()
        except LedgerError:  # it is not text
            return None
        if is_catalogue(start):
            self._take_licences(file)
            return iter(())
        return _in_json(file) if _DATA_SET.search(start) else None

    def _take_licences(self, file: InputFile) -> None:
        with errors_within(file.name):
            for _, record in records_in(file):
                match record:
                    case {"table": "artifacts", "row": {"contentDigest": str(digest), "license": str(licence)}}:
                        self.licences[digest] = licence


def _in_parquet(path: Path) -> Iterator[Artifact]:
    try:
        from pyarrow import ArrowException, parquet
    except ModuleNotFoundError:
        why = "is Parquet, which needs pyarrow; in a clone of this project, run `pip install '.[parquet]'`"
        raise Unreadable("NEEDS_PYARROW", str(path), why) from None
    try:
        table = parquet.ParquetFile(path)
        if "code" not in table.schema_arrow.names:
            raise Unreadable("WRONG_FORMAT", str(path), "has no column `code`, so it holds no submissions")
        for batch in table.iter_batches(batch_size=256, columns=["code"]):
            yield from _as_artifacts(batch.column(0).to_pylist(), str(path))
    except (ArrowException, OSError) as cause:
        raise Unreadable("DAMAGED_FILE", str(path), f"cannot be read as Parquet: {cause}") from None


def _in_json(file: InputFile) -> Iterator[Artifact]:
    with errors_within(file.name):
        try:
            values: Iterator[Any] = (value for _, value in json_values(file.text()))
        except TooLarge:
            values = (json_line(line, number) for number, line in file.lines(None))
        yield from _as_artifacts((code for value in values for code in _code_in(value)), file.name)


def _code_in(value: Any) -> Iterator[Any]:
    match value:
        case [*items] | {"rows": [*items]} | {"sources": [*items]}:
            yield from (code for item in items for code in _code_in(item))
        case {"row": row}:
            yield from _code_in(row)
        case {"code": code} | {"content": code}:
            yield code


def _as_artifacts(texts: Any, name: str) -> Iterator[Artifact]:
    for text in texts:
        content = text.encode(errors="replace") if isinstance(text, str) else text
        if isinstance(content, bytes) and len(content) <= ARTIFACT_BYTES:
            yield Artifact.of_bytes(content, name)
