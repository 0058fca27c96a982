"""Where a server's JSON differs from a view. Every member counts, but for what releases may differ in."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, Final

import msgspec

from projections import views
from projections.wire import ProvedEvent

ABSENT: Final = msgspec.UNSET

# A server of release 1.0 lacks these. One that serves them is held to them.
ADDED_SINCE_1_0: Final = frozenset(
    {
        (views.RunView, "siblings"),
        (views.LedgerView, "previous_keys"),
        (views.LedgerView, "quorum"),
        (views.ManifestStatus, "manifest"),
        (views.ReportView, "resolution"),
        *product((views.RankedRun, views.RecordRun), ["contested"]),
        *product((views.EventView, ProvedEvent), ["approved_by"]),
        *product((views.HistoryItem, views.AttestationView, views.ReportView, views.KeyView), ["vouched", "banned"]),
        (views.RerunView, "blocked"),
        (views.RerunView, "environment"),
        (views.RerunView, "software_differences"),
    }
)
# Sentences for people, which another release may word otherwise.
_WORDING: Final = frozenset({(views.Reason, "detail"), (views.Evidence, "next_step")})

_fields = cache(msgspec.structs.fields)


class Difference(msgspec.Struct, frozen=True):
    # Such as `items[3].evidence.level`.
    path: str
    # The innermost view that holds the place, and its member there.
    owner: object
    member: str
    served: Any
    expected: Any


def differences(
    served: Any, expected: Any, path: str = "", owner: object = None, member: str = ""
) -> Iterator[Difference]:
    """A view may have gained members in a later release. A plain mapping, such as a manifest, may not."""
    if isinstance(expected, msgspec.Struct) and isinstance(served, dict):
        yield from _of_view(served, expected, path)
    elif isinstance(expected, dict) and isinstance(served, dict):
        may_gain = bool(expected) and (type(owner), member) == (views.HistoryItem, "details")
        for name in expected if may_gain else expected | served:
            inner = f"{path}.{name}".removeprefix(".")
            yield from differences(served.get(name, ABSENT), expected.get(name, ABSENT), inner, owner, member)
    elif isinstance(expected, list | tuple) and isinstance(served, list):
        # Only the first item that differs: after a missing one, all would.
        for place in range(max(len(served), len(expected))):
            pair = (items[place] if place < len(items) else ABSENT for items in (served, expected))
            if found := list(differences(next(pair), next(pair), f"{path}[{place}]", owner, member)):
                yield from found
                return
    else:
        plain = expected if expected is ABSENT else msgspec.to_builtins(expected)
        if served != plain or isinstance(served, bool) != isinstance(plain, bool):
            yield Difference(path, owner, member, served, plain)


def _of_view(served: dict[str, Any], view: msgspec.Struct, path: str) -> Iterator[Difference]:
    shape = type(view)
    for field in _fields(shape):
        found, expected = served.get(field.encode_name, ABSENT), getattr(view, field.name)
        if found is ABSENT and (shape, field.name) in ADDED_SINCE_1_0:
            continue
        if found is ABSENT and view.__struct_config__.omit_defaults and expected == field.default:
            continue
        if (shape, field.name) in _WORDING and isinstance(found, str) and isinstance(expected, str):
            continue
        yield from differences(found, expected, f"{path}.{field.encode_name}".removeprefix("."), view, field.name)
