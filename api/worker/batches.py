"""Splitting a batch into its envelopes, so that a bad one spoils no neighbour."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

import msgspec

from ledger import limits
from ledger.errors import Malformed, Refusal, TooLarge
from ledger.strict_json import too_deep

T = TypeVar("T")

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F]"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_ONE_TOO_MANY = msgspec.defstruct(
    "OneTooMany",
    [(f"item{place}", msgspec.Raw, msgspec.Raw()) for place in range(limits.BATCH_EVENTS + 1)],
    array_like=True,
)


def each_apart(check: Callable[[bytes], T], envelopes: Sequence[msgspec.Raw]) -> list[T | Refusal]:
    checked: list[T | Refusal] = []
    for envelope in envelopes:
        try:
            checked.append(check(bytes(envelope)))
        except Refusal as refusal:
            checked.append(refusal.with_traceback(None))
    return checked


def split_batch(body: bytes) -> list[msgspec.Raw]:
    try:
        # Decoding into a fixed number of slots keeps an array of millions of tiny items from being built.
        slots = msgspec.structs.astuple(msgspec.json.decode(_with_surrogates_marked(body), type=_ONE_TOO_MANY))
    except msgspec.DecodeError as cause:
        raise Malformed("MALFORMED_JSON", "body", f"must be a JSON array of envelopes: {cause}") from None
    except RecursionError:
        raise too_deep("body") from None
    if len(slots[-1]):
        raise TooLarge("BATCH_TOO_LARGE", "body", f"holds more than {limits.BATCH_EVENTS:,} envelopes")
    return [slot for slot in slots if len(slot)]


def _with_surrogates_marked(body: bytes) -> bytes | bytearray:
    """Half a surrogate pair would fail the whole array. As a stray byte it fails only its own envelope."""
    if b"\\u" not in body:
        return body
    marked = bytearray(body)
    for escape in islice(_LONE_SURROGATE.finditer(body.replace(b"\\\\", b"__")), 100 * limits.BATCH_EVENTS):
        marked[escape.start()] = 0xFF
    return marked
