"""A C2SP tlog-policy file: the witnesses, and which of them are enough."""

import re
from collections.abc import Container
from typing import Final

import msgspec

from keys.cosignature import WitnessKey
from keys.errors import FormatError
from keys.note import parse_key_text
from ledger.errors import Unreadable

_NOBODY: Final = "none"
_FORMS: Final = "log VKEY [URL], witness NAME VKEY [URL], group NAME all|any|K MEMBER… or quorum NAME"


class Witness(msgspec.Struct, frozen=True):
    name: str
    key: WitnessKey
    # Its submission prefix. Only a node needs it.
    url: str | None = None


class Group(msgspec.Struct, frozen=True):
    needed: int
    members: tuple[str, ...]


class WitnessPolicy(msgspec.Struct, frozen=True):
    witnesses: dict[str, Witness]
    groups: dict[str, Group]
    quorum: str

    def is_met_by(self, names: Container[str]) -> bool:
        met = {_NOBODY, *(name for name in self.witnesses if name in names)}
        for name, group in self.groups.items():  # each names only what precedes it
            if len(met.intersection(group.members)) >= group.needed:
                met.add(name)
        return self.quorum in met


def parse_policy(text: str, where: str) -> WitnessPolicy:
    draft = _Draft()
    for number, line in enumerate(text.split("\n"), 1):
        items = re.findall(r"[^ \t]+", line)
        try:
            if items and not items[0].startswith("#"):
                draft.take(items)
        except FormatError as cause:
            raise Unreadable("BAD_WITNESS_POLICY", f"{where}: line {number}", str(cause)) from None
    if draft.quorum is None:
        raise Unreadable("BAD_WITNESS_POLICY", where, "has no quorum line; write `quorum NAME`, or `quorum none`")
    return WitnessPolicy(draft.witnesses, draft.groups, draft.quorum)


class _Draft:
    def __init__(self) -> None:
        self.witnesses: dict[str, Witness] = {}
        self.groups: dict[str, Group] = {}
        self.quorum: str | None = None
        self._logs: set[bytes] = set()

    def take(self, items: list[str]) -> None:
        if re.search(r"[\x00-\x1f\x7f]", "".join(items)):
            raise FormatError("holds a control character")
        match items:
            case ["log", key, *url] if len(url) < 2:
                self._add_log(key)
            case ["witness", name, key, *url] if len(url) < 2:
                self._add_witness(Witness(self._unused(name), WitnessKey.parse(key), *url))
            case ["group", name, threshold, *members] if members:
                self.groups[name] = self._group(self._unused(name), threshold, members)
            case ["quorum", name]:
                if self.quorum is not None:
                    raise FormatError("is a second quorum line")
                self.quorum = name if name == _NOBODY else self._defined(name)
            case _:
                raise FormatError(f"must be one of {_FORMS}")

    def _add_log(self, key: str) -> None:
        """Checked, and no more: the log's key is pinned elsewhere."""
        public = parse_key_text(key)[1][1:]
        if public in self._logs:
            raise FormatError("repeats the public key of an earlier log")
        self._logs.add(public)

    def _add_witness(self, witness: Witness) -> None:
        if twin := next((each for each in self.witnesses.values() if each.key.public == witness.key.public), None):
            raise FormatError(f"repeats the public key of the witness {twin.name}")
        self.witnesses[witness.name] = witness

    def _group(self, name: str, threshold: str, members: list[str]) -> Group:
        taken = {member for group in self.groups.values() for member in group.members}
        for member in map(self._defined, members):
            if member in taken:
                raise FormatError(f"makes {member} a member a second time")
            taken.add(member)
        spellings = {"any": 1, "all": len(members), **{str(count): count for count in range(1, len(members) + 1)}}
        if threshold not in spellings:
            raise FormatError(f"the group {name} needs all, any, or a number from 1 to {len(members)}")
        return Group(spellings[threshold], tuple(members))

    def _defined(self, name: str) -> str:
        if name not in self.witnesses and name not in self.groups:
            raise FormatError(f"names {name}, which no earlier line defines")
        return name

    def _unused(self, name: str) -> str:
        if name == _NOBODY or name in self.witnesses or name in self.groups:
            raise FormatError(f"defines {name}, a name that is taken")
        return name
