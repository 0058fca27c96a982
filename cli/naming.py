"""The ways in which people name a run, an event, a key or a moment."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from typing import TYPE_CHECKING

import click

from cli.inputs import manifests_in
from cli.output import short
from cli.signing import public_key
from keys.ed25519 import key_id
from kiledger.arguments import is_file
from kiledger.readers.found import FoundManifest
from kiledger.readers.reader import read_manifests
from ledger.errors import Conflict, Invalid, NotFound, Unreadable, errors_within
from ledger.events.predicates import RerunCompleted, RerunRequested
from ledger.files.source import STDIN, InputFile
from ledger.manifests.manifest import RUN_KINDS
from projections.search_words import external_id_spellings, pasted_id

if TYPE_CHECKING:
    from kiledger.client.client import LedgerClient

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{8,64})(?:…|\.\.\.)?", re.IGNORECASE)
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_LISTED = 6
_RUN_FORMS = "a digest or its first 8 or more digits, a file that holds the run, its URL or id, or source/externalId"


def run_digest(name: str, client: "LedgerClient | None") -> str:
    """With no client, only a whole digest or a file will do."""
    if name == STDIN or is_file(name):
        return only_run(manifests_in([name]), name)
    digits = pasted_id(name)
    if digits and len(digits) == 64:
        return "sha256:" + digits
    if not digits and "/" not in name:
        raise Unreadable("BAD_RUN", name, f"is no such file, and not a run's name; give {_RUN_FORMS}")
    if client is None:
        raise Unreadable(
            "BAD_RUN", name, "cannot be looked up offline; give the whole digest, or a file that holds the run"
        )
    return _by_id(digits, client) if digits else _by_external_id(name, client)


def only_run(found: Sequence[FoundManifest], file: str) -> str:
    runs = {each.manifest.digest for each in found if each.manifest.kind in RUN_KINDS}
    if len(runs) != 1:
        raise Unreadable("NOT_ONE_RUN", file, f"holds {len(runs)} runs; give the digest of the one you mean")
    return runs.pop()


def _by_id(digits: str, client: "LedgerClient") -> str:
    """A digest's prefix, or else KernelIndex's own id of a run, of which its pages print the first 8 digits."""
    if "-" not in digits:
        with suppress(NotFound):
            return client.run(digits).digest
    found = islice(client.runs(q=digits, limit=_LISTED + 1), _LISTED + 1)
    matches = [run.digest for run in found if run.source and (run.source.upstream_id or "").startswith(digits)]
    if not matches:
        raise NotFound("UNKNOWN_RUN", digits, "is no run in this ledger, by its digest or by KernelIndex's id")
    return _only(matches, digits, "is part of KernelIndex's row id, which several runs share")


def _by_external_id(name: str, client: "LedgerClient") -> str:
    source, _, external_id = ("", "", name) if name.startswith("submission/") else name.partition("/")
    for spelling in external_id_spellings(external_id) if external_id.removeprefix("submission/") else ():
        found = client.runs(source=source or None, externalId=spelling, limit=_LISTED + 1)
        if matches := [run.digest for run in islice(found, _LISTED + 1)]:
            return _only(matches, name, "names several runs")
    raise NotFound("UNKNOWN_RUN", name, "is neither a file nor the source/externalId of a run in this ledger")


def _only(matches: Sequence[str], name: str, what: str) -> str:
    if matches[1:]:
        listed = ", ".join(map(short, matches[:_LISTED])) + (", …" if matches[_LISTED:] else "")
        raise Conflict("AMBIGUOUS_RUN", name, f"{what} ({listed}); give the digest of one")
    return matches[0]


def run_digests(names: Sequence[str], client: "LedgerClient | None") -> list[str]:
    """Each once. `-` stands for the names on the lines of standard input, or for the manifest there."""
    digests = []
    for name in names:
        if name != STDIN:
            digests.append(run_digest(name, client))
        elif re.search(r"apiVersion\b", (file := InputFile(STDIN)).text()):
            digests.append(only_run(list(read_manifests(file)), STDIN))
        else:
            for number, line in file.lines(None):
                with errors_within(f"{file.name}: line {number}"):
                    digests.append(run_digest(line.decode().strip(), client))
    return list(dict.fromkeys(digests))


def event_of_run(names: Sequence[str], client: "LedgerClient | None", *types: str) -> tuple[str, str]:
    """From `[RUN] EVENT`: the run's digest and the event's id."""
    if len(names) > 2:
        raise click.UsageError("Give an event, or a run and then an event.")
    *run, name = names
    digits = _DIGEST.fullmatch(name)
    if not digits and not re.fullmatch("[0-9]+", name):
        raise Unreadable("BAD_EVENT", name, "must be an event id, its first 8 or more digits, or a log index")
    if client:
        event, _ = client.event(digits[1].lower() if digits else name)
        if types and event.type not in types:
            raise Invalid("WRONG_EVENT", name, f"is a {event.type} event, not {' or '.join(types)}")
        return run_digest(run[0], client) if run else event.subject, event.id
    if not run or not digits or len(digits[1]) != 64:
        raise click.UsageError("Offline, give the run and then the whole event id.")
    return run_digest(run[0], None), "sha256:" + digits[1].lower()


def request_of(names: Sequence[str], runner: str, client: "LedgerClient | None") -> tuple[str, str]:
    """As `event_of_run`. A run alone will do if the runner has exactly one open request for it."""
    if len(names) != 1 or client is None:
        return event_of_run(names, client)
    (name,) = names
    if not is_file(name) and (_DIGEST.fullmatch(name) or name.isdecimal()):
        with suppress(NotFound):
            return event_of_run(names, client)
    try:
        run = run_digest(name, client)
        waiting = [each.request for each in client.run_reruns(run) if (each.runner, each.state) == (runner, "open")]
    except NotFound:
        raise NotFound("UNKNOWN_REQUEST", name, "is neither a rerun request nor a run in this ledger") from None
    if not waiting:
        raise NotFound("UNKNOWN_REQUEST", name, "has no open rerun request for this key; see `kiledger rerun list`")
    if waiting[1:]:
        why = f"has {len(waiting)} open requests for this key ({', '.join(map(short, waiting))}); give one of them"
        raise Conflict("AMBIGUOUS_REQUEST", name, why)
    return run, waiting[0]


def answered_request(name: str, client: "LedgerClient") -> tuple[str, str]:
    """The run's digest and the request's id, from a request, its result, or a run with exactly one result."""
    if not is_file(name) and (_DIGEST.fullmatch(name) or name.isdecimal()):
        with suppress(NotFound):
            run, event_id = event_of_run([name], client, RerunRequested.TYPE, RerunCompleted.TYPE)
            predicate = client.event(event_id)[0].predicate
            return run, predicate.request if isinstance(predicate, RerunCompleted) else event_id
    run = run_digest(name, client)
    answered = [each.request for each in client.run_reruns(run) if each.state == "completed"]
    if not answered:
        raise NotFound("NO_RESULT", name, "has no answered rerun request; see `kiledger rerun list`")
    if answered[1:]:
        why = f"has {len(answered)} results ({', '.join(map(short, answered))}); give the request of one"
        raise Conflict("AMBIGUOUS_REQUEST", name, why)
    return run, answered[0]


def key_id_of(name: str, client: "LedgerClient | None") -> str:
    """From a key id or its prefix, a granted key's name, a key file or a public key."""
    digits = None if is_file(name) else _DIGEST.fullmatch(name)
    if digits and len(digits[1]) == 64:
        return "sha256:" + digits[1].lower()
    if client and digits:
        return client.key(digits[1].lower()).id
    if client and not is_file(name):
        named = [key for key in client.granted_keys() if key.name == name]
        named = [key for key in named if not key.revoked] or named
        if len(named) > 1:
            raise Conflict("AMBIGUOUS_KEY", name, f"names {len(named)} keys; give the id of one")
        if named:
            return named[0].id
    return key_id(public_key(name))


def size_before(since: str, client: "LedgerClient") -> int:
    """From --since, where a date means the start of that day."""
    try:
        return (
            log_size(
                f"{date.fromisoformat(since) - timedelta(1)}" if re.fullmatch(_DATE, since) else since,
                client,
                "--since",
            )
            or 0
        )
    except NotFound:  # the log began later
        return 0
    except (ValueError, OverflowError):
        raise Unreadable("BAD_MOMENT", "--since", "is no date") from None


def log_size(at: str | None, client: "LedgerClient", flag: str = "--at") -> int | None:
    """From --at: a log size, a time, or a date, which means the end of that day in UTC."""
    if at is None:
        return None
    if re.fullmatch(r"[0-9]{1,18}", at):
        return int(at)
    if not re.match(_DATE, at):
        raise Unreadable(
            "BAD_MOMENT", flag, "must be a log size, a date like 2026-09-01, or a time like 2026-09-01T10:00:00Z"
        )
    try:
        size = client.size_at(f"{at}T23:59:59.999Z" if len(at) == len("2026-09-01") else at)
    except Invalid as error:
        raise Unreadable("BAD_MOMENT", flag, error.why) from None
    if size == 0:
        raise NotFound("BEFORE_THE_LOG", flag, f"{at} is before this ledger's first event")
    return size
