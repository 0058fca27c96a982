"""Reads a C2SP tlog-policy file, which names the witnesses, and checks that enough of them cosigned a checkpoint."""

import re
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from typing import Final

import msgspec

from keys.cosignature import WitnessKey
from keys.errors import FormatError, SignatureError
from keys.note import parse_key_text, split_note
from ledger.errors import Tampering, Unreadable
from ledger.times import format_time, is_ahead
from ledger.tlog.checkpoint import Checkpoint

_NOBODY: Final = "none"
_FORMS: Final = "log VKEY [URL], witness NAME VKEY [URL], group NAME all|any|K MEMBER… or quorum NAME"


class Witness(msgspec.Struct, frozen=True):
    name: str
    key: WitnessKey
    url: str | None = None  # where a node sends its checkpoints


class Group(msgspec.Struct, frozen=True):
    needed: int
    members: tuple[str, ...]


class WitnessPolicy(msgspec.Struct, frozen=True):
    witnesses: dict[str, Witness]
    groups: dict[str, Group]
    quorum: str

    def is_met_by(self, names: Container[str]) -> bool:
        met = {_NOBODY, *(name for name in self.witnesses if name in names)}
        for name, group in self.groups.items():  # a group's members are always defined before it
            if len(met.intersection(group.members)) >= group.needed:
                met.add(name)
        return self.quorum in met


def parse_policy(text: str, where: str) -> WitnessPolicy:
    parser = _PolicyParser()
    for number, line in enumerate(text.split("\n"), 1):
        items = re.findall(r"[^ \t]+", line)
        try:
            if items and not items[0].startswith("#"):
                parser.add_line(items)
        except FormatError as cause:
            raise Unreadable("BAD_WITNESS_POLICY", f"{where}: line {number}", str(cause)) from None
    if parser.quorum is None:
        raise Unreadable("BAD_WITNESS_POLICY", where, "has no quorum line; write `quorum NAME`, or `quorum none`")
    return WitnessPolicy(parser.witnesses, parser.groups, parser.quorum)


def format_policy(policy: WitnessPolicy) -> str:
    """The text that `parse_policy` reads back as the same policy."""
    lines = [f"witness {name} {each.key} {each.url or ''}".rstrip() for name, each in policy.witnesses.items()]
    lines += [f"group {name} {each.needed} {' '.join(each.members)}" for name, each in policy.groups.items()]
    return "\n".join([*lines, f"quorum {policy.quorum}\n"])


class _PolicyParser:
    def __init__(self) -> None:
        self.witnesses: dict[str, Witness] = {}
        self.groups: dict[str, Group] = {}
        self.quorum: str | None = None
        self._logs: set[bytes] = set()

    def add_line(self, items: list[str]) -> None:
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
        """A `log` line is checked but not used, because the user pins the log's key separately."""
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


class Cosignature(msgspec.Struct, frozen=True):
    time: int  # in POSIX seconds, by the witness's clock
    line: str


class Witnessed(msgspec.Struct, rename="camel", frozen=True):
    size: int
    # The witnesses that cosigned, by their names in the policy file.
    witnesses: list[str]
    # The latest moment at which a quorum knew of no larger tree. None under `quorum none`.
    cosigned_at: str | None


def cosignature_of(witness: Witness, note: str, moment: datetime) -> Cosignature | None:
    """The witness's newest cosignature that counts at `moment`. One dated ahead would never age, so it does not.

    `note` is a checkpoint that the log is known to have signed. Raises `SignatureError` for a false cosignature.
    """
    timely = (each for each in all_cosignatures(witness, note) if not is_ahead(each.time, moment))
    return max(timely, key=lambda each: each.time, default=None)


def all_cosignatures(witness: Witness, note: str) -> list[Cosignature]:
    text, signatures = split_note(note)
    key = witness.key
    return [Cosignature(key.verify(text, each), key.line(each)) for each in signatures.get((key.name, key.hint), ())]


def quorum_time(policy: WitnessPolicy, cosignatures: Mapping[str, Cosignature]) -> int | None:
    """The latest time T at which the cosignatures dated T or later are enough for the quorum."""
    newest_first = sorted(cosignatures, key=lambda name: -cosignatures[name].time)
    enough = (name for count, name in enumerate(newest_first, 1) if policy.is_met_by(newest_first[:count]))
    return next((cosignatures[name].time for name in enough), None)


def require_witnessed(checkpoint: Checkpoint, policy: WitnessPolicy, moment: datetime) -> Witnessed:
    found, ahead = {}, []
    for name, witness in policy.witnesses.items():
        try:
            if cosignature := cosignature_of(witness, checkpoint.text, moment):
                found[name] = cosignature
            elif all_cosignatures(witness, checkpoint.text):
                ahead.append(name)
        except SignatureError as cause:
            raise Tampering("BAD_COSIGNATURE", "checkpoint", f"the cosignature of {name} {cause}") from None
    if not policy.is_met_by(found):
        why = f"is cosigned by {', '.join(found) or 'none of your witnesses'}, which is not the quorum {policy.quorum}"
        if ahead:
            why += f". What {', '.join(ahead)} cosigned is dated ahead of this machine's clock, and does not count"
        raise Tampering("TOO_FEW_WITNESSES", "checkpoint", why)
    time = quorum_time(policy, found)
    return Witnessed(checkpoint.size, list(found), format_time(datetime.fromtimestamp(time, UTC)) if time else None)
