"""Publishing artifacts to a ledger and fetching them from it. Everything here is safe to repeat."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Final, Self

import msgspec

from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from kiledger.client.client import LedgerClient, new_nonce, submit_all
from ledger.artifacts import artifact_too_large, checked_bytes
from ledger.errors import Conflict, Gone, LedgerError, NotFound
from ledger.events.predicates import ArtifactErased, ArtifactPublished, includes
from ledger.files.atomic import replacing
from ledger.files.source import InputFile
from ledger.limits import ARTIFACT_BYTES, PAGE_ITEMS
from ledger.manifests.fields import Digest
from ledger.shapes import convert
from projections.views import ArtifactStatus, Page, RunArtifact

Progress = Callable[[int, int], None]

_TRANSFERS_AT_ONCE: Final = 4


class Artifact(msgspec.Struct, frozen=True):
    """Bytes to publish: a file as it lies on disk, or a text that was taken out of a data set."""

    digest: str
    # Where it was found, for messages.
    name: str
    content: Path | bytes

    @classmethod
    def of_file(cls, path: Path) -> Self:
        if path.stat().st_size > ARTIFACT_BYTES:
            raise artifact_too_large(str(path))
        return cls(InputFile(path).digest, str(path), path)

    @classmethod
    def of_bytes(cls, content: bytes, name: str) -> Self:
        if len(content) > ARTIFACT_BYTES:
            raise artifact_too_large(name)
        return cls(sha256_name(content), name, content)

    @classmethod
    def of_input(cls, file: InputFile) -> Self:
        return cls.of_bytes(file.as_saved(ARTIFACT_BYTES + 1), file.name)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")


class Published(msgspec.Struct, rename="camel", frozen=True):
    """What `publish` did, by digest."""

    published: list[str]
    uploaded: list[str]
    # These were left alone, because a maintainer has erased them.
    erased: list[str]
    # How many runs' code is held now and was not before.
    runs_gained: int


def require_artifacts(client: LedgerClient) -> None:
    if not includes(client.ledger().policy, "v3"):
        raise Conflict("TYPE_NOT_IN_FORCE", "this ledger", "holds no artifacts, because those need policy v3")


def look_up(client: LedgerClient, digests: Iterable[str]) -> dict[str, ArtifactStatus]:
    """A digest that was never published, and that no manifest names, is left out."""
    wanted = list(dict.fromkeys(digests))
    pages = (
        client.http.post("/v1/artifact-lookups", {"digests": wanted[start : start + PAGE_ITEMS]}, Page[ArtifactStatus])
        for start in range(0, len(wanted), PAGE_ITEMS)
    )
    return {each.digest: each for page in pages for each in page.items}


def of_run(client: LedgerClient, run: str) -> list[RunArtifact]:
    return client.http.get(f"/v1/runs/{run}/artifacts", Page[RunArtifact]).items


def publish(
    client: LedgerClient,
    key: PrivateKey,
    artifacts: Iterable[Artifact],
    *,
    licences: Mapping[str, str] | None = None,
    even_if_erased: bool = False,
    progress: Progress = lambda done, total: None,
) -> Published:
    """Sign each that is not published into the log, and then send the bytes of each that is not held."""
    distinct = {each.digest: each for each in artifacts}
    require_artifacts(client)
    known = look_up(client, distinct)
    states = {digest: known[digest].state if digest in known else "unpublished" for digest in distinct}
    erased = [] if even_if_erased else [digest for digest, state in states.items() if state == "erased"]
    lacking = [digest for digest, state in states.items() if state != "held" and digest not in erased]
    new = [digest for digest in lacking if states[digest] != "missing"]
    said = (ArtifactPublished(license=(licences or {}).get(digest), nonce=new_nonce()) for digest in new)
    envelopes = (client.sign(predicate, subject=digest, key=key) for digest, predicate in zip(new, said, strict=True))
    for outcome in submit_all(client, envelopes):
        if isinstance(outcome, LedgerError) and outcome.code != "ALREADY_PUBLISHED":
            raise outcome

    def upload(digest: str) -> None:
        try:
            client.http.upload(f"/v1/artifacts/{digest}", distinct[digest].open)
        except Gone:
            erased.append(digest)

    _for_each(upload, lacking, progress)
    uploaded = [digest for digest in lacking if digest not in erased]
    return Published(new, uploaded, erased, sum(known[digest].runs for digest in uploaded if digest in known))


def fetch(client: LedgerClient, digest: str) -> Iterator[bytes]:
    """Raises `Tampering` after the last piece if the bytes have another digest."""
    return checked_bytes(client.http.download(f"/v1/artifacts/{digest}", most_bytes=ARTIFACT_BYTES), digest)


def save(client: LedgerClient, digest: str, file: Path) -> None:
    """The file appears only once its bytes are checked."""
    with replacing(file) as sink:
        sink.writelines(fetch(client, digest))


def copy_to_folder(
    client: LedgerClient,
    erased_by_digest: Mapping[str, bool],
    folder: Path,
    progress: Progress = lambda done, total: None,
) -> list[str]:
    """Make a folder hold these artifacts and none that is erased. Returns those that the ledger could not give."""
    files = {digest: folder / digest.removeprefix("sha256:") for digest in erased_by_digest}
    erase_from_folder([digest for digest, erased in erased_by_digest.items() if erased], folder)
    lacking = [digest for digest, erased in erased_by_digest.items() if not erased and not files[digest].exists()]
    held = [digest for digest, status in look_up(client, lacking).items() if status.state == "held" and digest in files]

    def copy(digest: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(Gone, NotFound):
            save(client, digest, files[digest])

    _for_each(copy, held, progress)
    return [digest for digest in lacking if not files[digest].exists()]


def erase_from_folder(digests: Collection[str], folder: Path) -> None:
    """Drafts that a kill left behind go too."""
    names = {digest.removeprefix("sha256:") for digest in digests}
    for file in folder.iterdir() if names and folder.is_dir() else ():
        if file.name.removeprefix(".")[:64] in names:
            file.unlink()


def every_artifact(client: LedgerClient) -> dict[str, bool]:
    """Each digest that was ever published, and whether it is erased now."""
    if not includes(client.ledger().policy, "v3"):
        return {}
    events = [each for kind in (ArtifactPublished, ArtifactErased) for each in client.events(type=kind.TYPE)]
    in_order = sorted(events, key=lambda each: each.index)
    return {convert(each.subject, Digest, "subject"): each.type == ArtifactErased.TYPE for each in in_order}


def _for_each(transfer: Callable[[str], None], digests: Sequence[str], progress: Progress) -> None:
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        for done, _ in enumerate(pool.map(transfer, digests), 1):
            progress(done, len(digests))
