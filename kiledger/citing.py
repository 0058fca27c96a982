"""Fetches the proofs of some runs at one seal, and writes them with a table and a bibliography."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from kiledger.arguments import KeyLike, PathLike, load_auditors, load_witnesses
from kiledger.citations import texts
from kiledger.citations.checking import Trusted, VerifiedCitations, proof_names, verify_proofs
from kiledger.client.client import LedgerClient, newest_seal
from kiledger.names import run_digests
from kiledger.saving import require_empty, save_folder
from ledger.errors import Conflict, NotFound, Unreadable
from ledger.files.source import InputFile
from ledger.witnesses.policy import WitnessPolicy
from projections.verify.freshness import changes_since


class Cited(VerifiedCitations, frozen=True, kw_only=True):
    # About each run that does not simply stand, or that has changed since the seal.
    warnings: list[str]


def cite(
    client: LedgerClient,
    runs: str | Sequence[str],
    folder: PathLike,
    *,
    link: str | None = None,
    auditors: KeyLike | Iterable[KeyLike] = (),
    quorum: int | None = None,
    witnesses: WitnessPolicy | PathLike | None = None,
    size: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Cited:
    """Write a folder that `verify` accepts with the same auditors and witnesses, or write nothing.

    The seal is the one of that `size`, or else the newest that they cover. `link` is the ledger's public address.
    """
    place, link = Path(folder).expanduser(), link and texts.public_link(link)
    require_empty(place)
    if not runs:
        raise Unreadable("NO_RUNS", "runs", "is empty; name at least one run")
    policy = None if witnesses is None else load_witnesses(witnesses)
    trusted = Trusted(client.log_key, load_auditors(auditors, quorum), quorum, policy)
    digests = run_digests([runs] if isinstance(runs, str) else runs, client)
    if len(set(map(texts.short_name, digests))) < len(digests):
        raise Conflict("AMBIGUOUS_RUN", "runs", "two digests start with the same 12 digits; cite them in two folders")
    if not size:
        witnessed = _witnessed_size(client, policy) if policy else None
        size = newest_seal(client, trusted.auditors, quorum, witnessed=witnessed)

    contents: dict[str, bytes] = {}
    for done, digest in enumerate(digests, 1):
        keep_certificate, keep_dossier = (partial(contents.__setitem__, name) for name in proof_names(digest))
        client.certificate(digest, keep_certificate, auditors=trusted.auditors, quorum=quorum, size=size)
        client.dossier(digest, keep_dossier, at=size, witnessed=policy is not None)
        progress(done, len(digests))
    files = {name: InputFile(name, content=data) for name, data in contents.items()}
    proved, seal = verify_proofs(digests, files, trusted)
    warnings = [warning for run in proved.runs for warning in _warnings(run, client)]

    contents[texts.TABLE] = texts.table(proved.runs, seal).encode()
    contents[texts.BIBLIOGRAPHY] = texts.bibliography(proved.runs, seal, link).encode()
    save_folder(place, contents)
    return Cited(**msgspec.structs.asdict(msgspec.structs.replace(proved, link=link)), warnings=warnings)


def _witnessed_size(client: LedgerClient, policy: WitnessPolicy) -> int:
    if (witnessed := client.witnessed(policy)) is None:
        raise NotFound("TOO_FEW_WITNESSES", client.http.url, "has no witnessed checkpoint yet")
    return witnessed[1].size


def _warnings(run: texts.CitedRun, client: LedgerClient) -> list[str]:
    name, changes = texts.short_name(run.run), changes_since(run, client.run(run.run))
    flagged = [f"the run {name} is cited as {', '.join(run.flags)}"] * bool(run.flags)
    return flagged + [f"the run {name} has changed since this seal ({'; '.join(changes)})"] * bool(changes)
