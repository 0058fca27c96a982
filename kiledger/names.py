"""Finds the run, event, key or log size that a person means by a short name, a file or a date.

A function that accepts None for its client also works offline, where only whole digests and files can be resolved.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Final

from keys.ed25519 import key_id
from kiledger.arguments import is_file
from kiledger.readers.found import FoundManifest
from kiledger.readers.reader import read_manifests
from ledger.errors import Conflict, Invalid, NotFound, Unreadable, errors_within
from ledger.events.predicates import ArtifactPublished, RerunCompleted, RerunRequested
from ledger.files.source import STDIN, InputFile
from ledger.manifests.manifest import RUN_KINDS, Manifest
from projections.search_words import external_id_spellings, pasted_id

if TYPE_CHECKING:
    from kiledger.client.client import LedgerClient

_DATE: Final = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_LISTED: Final = 6
_RUN_FORMS: Final = (
    "a digest or its first 8 or more digits, a file that holds the run, its URL or id, or source/externalId"
)


def digest_digits(name: str) -> str | None:
    """The hex digits of a digest or of its first 8 or more digits. None if the name is something else."""
    found = re.fullmatch(r"(?:sha256:)?([0-9a-f]{8,64})(?:…|\.\.\.)?", name, re.IGNORECASE)
    return found[1].lower() if found else None


def run_digest(name: str, client: "LedgerClient | None") -> str:
    if name == STDIN or is_file(name):
        return only_run(read_manifests(InputFile(name)), name)
    digits = pasted_id(name)
    if digits and len(digits) == 64:
        return "sha256:" + digits
    if not digits and "/" not in name:
        raise Unreadable("BAD_RUN", name, f"is not a file and not a run's name; give {_RUN_FORMS}")
    if client is None:
        why = "cannot be looked up offline; give the whole digest, or a file that holds the run"
        raise Unreadable("BAD_RUN", name, why)
    matches = _runs_by_id(digits, client) if digits else _runs_by_external_id(name, client)
    shared = "is the start of a KernelIndex id that several runs share" if digits else "names several runs"
    return _only(matches, "AMBIGUOUS_RUN", name, shared, "give the digest of one")


def run_digests(names: Sequence[str], client: "LedgerClient | None") -> list[str]:
    """The digests, without repeats. The name `-` reads a manifest, or one name per line, from standard input."""
    digests = []
    for name in names:
        if name != STDIN:
            digests.append(run_digest(name, client))
        elif re.search(r"apiVersion\b", (file := InputFile(STDIN)).text()):
            digests.append(only_run(read_manifests(file), STDIN))
        else:
            for number, line in file.lines(None):
                with errors_within(f"{file.name}: line {number}"):
                    digests.append(run_digest(line.decode().strip(), client))
    if not digests:
        raise Unreadable("NO_RUNS", "standard input", "names no run; check the command that writes to it")
    if client:  # a whole digest or a file has not been looked up yet
        runs = {digest for digest, held in client.held(digests).items() if held.kind in RUN_KINDS}
        if unknown := [digest for digest in digests if digest not in runs]:
            raise NotFound("UNKNOWN_RUN", unknown[0], "is not a run in this ledger")
    return list(dict.fromkeys(digests))


def only_run(found: Sequence[FoundManifest], file: str) -> str:
    runs = {each.manifest.digest for each in found if each.manifest.kind in RUN_KINDS}
    if len(runs) != 1:
        raise Unreadable("NOT_ONE_RUN", file, f"holds {len(runs)} runs; give the digest of the one you mean")
    return runs.pop()


def _runs_by_id(digits: str, client: "LedgerClient") -> list[str]:
    """The digits start a digest, or else KernelIndex's own id for the run, of which its pages print 8 digits."""
    if "-" not in digits:
        with suppress(NotFound):
            return [client.run(digits).digest]
    found = islice(client.runs(q=digits, limit=_LISTED + 1), _LISTED + 1)
    if matches := [run.digest for run in found if run.source and (run.source.upstream_id or "").startswith(digits)]:
        return matches
    raise NotFound("UNKNOWN_RUN", digits, "does not match the digest or the KernelIndex id of any run in this ledger")


def _runs_by_external_id(name: str, client: "LedgerClient") -> list[str]:
    source, _, external_id = ("", "", name) if name.startswith("submission/") else name.partition("/")
    for spelling in external_id_spellings(external_id) if external_id.removeprefix("submission/") else ():
        found = client.runs(source=source or None, externalId=spelling, limit=_LISTED + 1)
        if matches := [run.digest for run in islice(found, _LISTED + 1)]:
            return matches
    raise NotFound("UNKNOWN_RUN", name, "is neither a file nor the source/externalId of a run in this ledger")


def _only(matches: Sequence[str], code: str, name: str, problem: str, advice: str) -> str:
    if len(matches) > 1:
        listed = [each.removeprefix("sha256:")[:12] for each in matches[:_LISTED]] + ["…"] * (len(matches) > _LISTED)
        raise Conflict(code, name, f"{problem} ({', '.join(listed)}); {advice}")
    return matches[0]


def find_manifest(name: str, client: "LedgerClient | None") -> Manifest:
    """A manifest of any kind, with the metadata that the ledger shows now. Offline, it has the file's metadata."""
    if name == STDIN or is_file(name):
        found = read_manifests(InputFile(name))
        manifests = {each.manifest.digest: each.manifest for each in found}
        digest = only_run(found, name) if len(manifests) > 1 else next(iter(manifests))
        return client.manifest(digest) if client else manifests[digest]
    if client is None:
        raise Unreadable("BAD_RUN", name, "cannot be looked up offline; give a file that holds the manifest")
    if (digits := pasted_id(name)) and "-" not in digits:
        try:
            return client.manifest(digits)
        except NotFound:
            if len(digits) > 8:  # 8 digits may still be KernelIndex's id for a run
                raise
    return client.manifest(run_digest(name, client))


def artifact_digest(name: str, client: "LedgerClient | None") -> str:
    """`name` is an artifact's digest, the address that a result gives for it, or with a client a prefix."""
    digits = digest_digits(name.removeprefix("kiledger:artifact/"))
    if digits and len(digits) == 64:
        return f"sha256:{digits}"
    if not digits or client is None:
        raise Unreadable(
            "BAD_DIGEST", name, "must be an artifact's digest" + ", or its first 8 or more digits" * bool(client)
        )
    try:
        return next(client.events(type=ArtifactPublished.TYPE, subject=digits)).subject
    except (StopIteration, NotFound):
        raise NotFound("UNKNOWN_ARTIFACT", name, "is not the start of a published artifact's digest") from None


def event_reference(name: str) -> str:
    """The digits of an event's id, or its log index."""
    if not (reference := digest_digits(name)) and not re.fullmatch("[0-9]+", name):
        raise Unreadable("BAD_EVENT", name, "must be an event id, its first 8 or more digits, or a log index")
    return reference or name


def find_event(name: str, client: "LedgerClient", *types: str) -> tuple[str, str]:
    """The event's subject and its id. If `types` are given, the event must have one of them."""
    event, _ = client.event(event_reference(name))
    if types and event.type not in types:
        raise Invalid("WRONG_EVENT", name, f"is a {event.type} event, not {' or '.join(types)}")
    return event.subject, event.id


def open_request(name: str, runner: str, client: "LedgerClient") -> tuple[str, str]:
    """The run's digest and the request's id. `name` is a request, or a run with one open request for this runner."""
    if _may_be_event(name):
        with suppress(NotFound):
            return find_event(name, client)
    try:
        run = run_digest(name, client)
        waiting = [each.request for each in client.run_reruns(run) if (each.runner, each.state) == (runner, "open")]
    except NotFound:
        raise NotFound("UNKNOWN_REQUEST", name, "is neither a rerun request nor a run in this ledger") from None
    if not waiting:
        raise NotFound("UNKNOWN_REQUEST", name, "has no open rerun request for this key")
    problem = f"has {len(waiting)} open requests for this key"
    return run, _only(waiting, "AMBIGUOUS_REQUEST", name, problem, "give one of them")


def answered_request(name: str, client: "LedgerClient") -> tuple[str, str]:
    """The run's digest and the request's id. `name` is a request, its result, or a run with exactly one result."""
    if _may_be_event(name):
        with suppress(NotFound):
            run, event_id = find_event(name, client, RerunRequested.TYPE, RerunCompleted.TYPE)
            predicate = client.event(event_id)[0].predicate
            return run, predicate.request if isinstance(predicate, RerunCompleted) else event_id
    run = run_digest(name, client)
    answered = [each.request for each in client.run_reruns(run) if each.state == "completed"]
    if not answered:
        raise NotFound("NO_RESULT", name, "has no answered rerun request")
    return run, _only(answered, "AMBIGUOUS_REQUEST", name, f"has {len(answered)} results", "give the request of one")


def _may_be_event(name: str) -> bool:
    return not is_file(name) and bool(digest_digits(name) or name.isdecimal())


def find_key_id(name: str, client: "LedgerClient | None", load_public_key: Callable[[str], bytes]) -> str:
    """`name` is a key id, its prefix, or a granted key's name. Anything else is passed to `load_public_key`."""
    digits = None if is_file(name) else digest_digits(name)
    if digits and len(digits) == 64:
        return "sha256:" + digits
    if client and digits:
        return client.key(digits).id
    if client and not is_file(name):
        named = [key for key in client.granted_keys() if key.name == name]
        if ids := [key.id for key in named if not key.revoked] or [key.id for key in named]:
            return _only(ids, "AMBIGUOUS_KEY", name, f"names {len(ids)} keys", "give the id of one")
        try:
            return key_id(load_public_key(name))
        except Unreadable as error:
            why = f"{error.why}, and no key in this ledger has that name; see `kiledger key list`"
            raise Unreadable(error.code, error.where, why) from None
    return key_id(load_public_key(name))


def log_size(at: str | None, client: "LedgerClient", argument: str = "at") -> int | None:
    """`at` is a log size, a time, or a date, which means the end of that day in UTC. Errors name the `argument`."""
    if at is None:
        return None
    if re.fullmatch(r"[0-9]{1,18}", at):
        return int(at)
    if not re.match(_DATE, at):
        why = "must be a log size, a date like 2026-09-01, or a time like 2026-09-01T10:00:00Z"
        raise Unreadable("BAD_MOMENT", argument, why)
    try:
        size = client.size_at(f"{at}T23:59:59.999Z" if re.fullmatch(_DATE, at) else at)
    except Invalid as error:
        raise Unreadable("BAD_MOMENT", argument, error.why) from None
    if size == 0:
        raise NotFound("BEFORE_THE_LOG", argument, f"{at} is before this ledger's first event")
    return size


def size_before(since: str, client: "LedgerClient", argument: str = "since") -> int:
    """Like `log_size`, but a date means the start of that day, and a moment before the log began gives 0."""
    try:
        moment = str(date.fromisoformat(since) - timedelta(1)) if re.fullmatch(_DATE, since) else since
        return log_size(moment, client, argument) or 0
    except NotFound:
        return 0
    except (ValueError, OverflowError):
        raise Unreadable("BAD_MOMENT", argument, "is not a valid date") from None
