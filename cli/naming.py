"""Reads the arguments that name an event or a key. `kiledger.names` does the looking up."""

from collections.abc import Sequence

import click

from cli.signing import public_key
from kiledger.client.client import LedgerClient
from kiledger.names import event_reference, find_event, find_key_id, open_request, run_digest


def event_of_run(names: Sequence[str], client: LedgerClient | None, *types: str) -> tuple[str, str]:
    """The run's digest and the event's id, from the arguments `[RUN] EVENT`. Offline, RUN is required."""
    if len(names) > 2:
        raise click.UsageError("Give an event, or a run and then an event.")
    *run, name = names
    if client:
        subject, event = find_event(name, client, *types)
        return run_digest(run[0], client) if run else subject, event
    if len(digits := event_reference(name)) != 64 or not run:
        raise click.UsageError("Nothing can be looked up offline, so give the run and then the whole event id.")
    return run_digest(run[0], None), "sha256:" + digits


def request_of(names: Sequence[str], runner: str, client: LedgerClient | None) -> tuple[str, str]:
    """Like `event_of_run`, but RUN alone is enough if the runner has exactly one open request for it."""
    return open_request(names[0], runner, client) if client and len(names) == 1 else event_of_run(names, client)


def key_id_of(name: str, client: LedgerClient | None) -> str:
    """`name` is a key id or its prefix, a granted key's name, a key file or a public key."""
    return find_key_id(name, client, public_key)
