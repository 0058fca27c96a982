"""Puts an item of the feed of changes into words: what happened, why, and who did it.

A feed has nothing to fold text behind, so it leaves out what was erased or withdrawn, and what a banned key wrote.
"""

from collections.abc import Sequence
from functools import cache
from typing import Final

import msgspec

from ledger.durations import show_quantity
from ledger.events import predicates as p
from ledger.events.statement import read_predicate
from ledger.tlog.leaf import Leaf
from projections.changes import Change, describe_change
from projections.explaining import CAUSES, describe_correction, quoted
from projections.queries import lookups
from projections.queries.reader import LedgerReader, cards_of

_QUOTED_CHARACTERS: Final = 300
# Their payloads can be large, and the tables hold all that is said of them.
_NOT_READ: Final = (p.ManifestIngested.TYPE, p.RerunCompleted.TYPE)


def headline(change: Change) -> str:
    return ", ".join(describe_change(change).values()) or p.PREDICATES[change.type].HEADING.lower()


def summaries(reader: LedgerReader, changes: Sequence[Change]) -> list[str]:
    wording = _Wording(reader, changes)
    return [wording.summary(change) for change in changes]


class _Wording:
    def __init__(self, reader: LedgerReader, changes: Sequence[Change]) -> None:
        self._reader = reader
        self._leaves = leaves = reader.log.leaves({change.index for change in changes})
        entries = reader.log.entries([index for index, leaf in leaves.items() if leaf.type not in _NOT_READ])
        self._said = {index: read_predicate(entry.payload) for index, entry in entries.items() if entry.payload}
        self._cards = cards_of(reader, {leaf.subject for leaf in leaves.values()})
        # A later ban or withdrawal also hides text from an answer about the past.
        present = reader.at(reader.head.size)
        self._keys = lookups.key_views(present, {leaf.signer for leaf in leaves.values()})
        self._marks = present.state.marks
        self._marks.prefetch(index for index, leaf in leaves.items() if leaf.type in p.ERASABLE)
        reader.state.keys.prefetch(self._keys)
        reader.state.reruns.prefetch(leaf.subject for leaf in leaves.values() if leaf.type == p.RerunCompleted.TYPE)
        # One event can move many runs.
        self._cause = cache(self._describe_event)

    def summary(self, change: Change) -> str:
        leaf, effect = self._leaves[change.index], ", ".join(describe_change(change).values())
        cause = self._cause(leaf.index, leaf.subject == change.run)
        sentences = (effect, cause, f"signed by {self._signer(leaf)} in event {leaf.index}")
        return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences if each)

    def _describe_event(self, index: int, is_own: bool) -> str:
        leaf = self._leaves[index]
        run = "this run" if is_own else self._other_run(leaf.subject)
        if leaf.type == p.ManifestIngested.TYPE:
            primary = self._cards[leaf.subject].primary
            return f"{run} entered the ledger" + (
                f" at {show_quantity(primary.value, primary.unit)}" if primary else ""
            )
        if leaf.type == p.RerunCompleted.TYPE:
            row = next(each for each in self._reader.state.reruns[leaf.subject] if each.completed_at == index)
            return f"a rerun of {run} by {row.operator} got the verdict {row.verdict}, as {CAUSES[row.cause or '']}"
        if leaf.type in p.ERASABLE:
            return self._describe_filing(leaf)
        match self._said[index]:
            case p.RunRetracted(reason=reason):
                return f"{run} was retracted: {_quote(reason)}"
            case p.RunSuperseded(reason=reason):
                return f"{run} was superseded: {_quote(reason)}"
            case p.RunReinstated(reason=reason):
                return f"{run} was reinstated: {_quote(reason)}"
            case p.RerunVoided(reason=reason):
                return f"a rerun of {run} was voided: {_quote(reason)}"
            case p.KeyRevoked(reason=reason, distrust_from=since):
                return f"a runner's key was revoked as {reason}, which voids its results from event {since} on"
            case p.ManifestCorrected(metadata=metadata, reason=reason):
                before = lookups.manifest(self._reader.at(index), leaf.subject).document["metadata"]
                lines = "; ".join(map(_cut, describe_correction(before, msgspec.to_builtins(metadata))))
                whose = "this run" if is_own else "what this run measured"
                return f"the metadata of {whose} was corrected ({lines or 'nothing differs'}): {_quote(reason)}"
            case p.ReportResolved(outcome=outcome, note=note):
                return f"a report was {outcome}" + (f": {_quote(note)}" if note else "")
            case p.ContentRedacted(reason=reason):
                return f"the text of an earlier event was erased: {_quote(reason)}"
            case p.AttestationWithdrawn():
                return "a note was withdrawn by its author"
        return f"the log recorded {leaf.type}"

    def _describe_filing(self, leaf: Leaf) -> str:
        filed = "a note was filed" if leaf.type == p.AttestationFiled.TYPE else "an issue was reported"
        if self._keys[leaf.signer].banned:
            return f"{filed}. Its text is left out, since its key is banned"
        if "withdrawn" in self._marks[leaf.index]:
            return f"{filed}, and its author has since withdrawn it"
        match self._said.get(leaf.index):
            case p.AttestationFiled(kind=kind, body=body, author=author):
                name = f" under the self-declared name {_quote(author)}" if author else ""
                return f"{filed}{name} ({kind.replace('_', ' ')}): {_quote(body)}"
            case p.ReportFiled(reason=reason, detail=detail):
                return f"{filed} ({reason.replace('_', ' ')}): {_quote(detail)}"
        return f"{filed}, and a maintainer has since erased its text"

    def _other_run(self, digest: str) -> str:
        card = self._cards.get(digest)
        title = f" {_quote(card.identity.title or card.identity.name)}" if card else ""
        return f"the run {_short(digest)}{title}"

    def _signer(self, leaf: Leaf) -> str:
        key, role = self._keys[leaf.signer], self._reader.role_at(leaf.signer, leaf.index)
        name = f" {_quote(key.name)}" if key.name else ""
        vouched = f", which a maintainer vouches for as {_quote(key.vouched.name)}," if key.vouched else ""
        return f"the {role} key {_short(key.id)}{name}{vouched}"


def _short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def _cut(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}…"


def _quote(text: str) -> str:
    return quoted(_cut(text))
