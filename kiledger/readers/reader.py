"""Reads the manifests out of any supported file."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final

from kiledger.readers import api_reply, run_page
from kiledger.readers.catalogue import is_catalogue, read_catalogue
from kiledger.readers.documents import Documents, find_documents
from kiledger.readers.found import (
    BUNDLE_MEMBERS,
    SUBMISSION_MEMBERS,
    FoundManifest,
    OnInvalid,
    read_bundle,
    require_members,
    stop_at_invalid,
)
from ledger.errors import Invalid, LedgerError, Unreadable, errors_within
from ledger.events.predicates import Source
from ledger.files.source import InputFile
from ledger.manifests.manifest import RUN_KINDS, SPECS, Manifest, parse_manifest
from ledger.strict_json import child_path

LOCAL_SLUG: Final = "local"
_MANIFEST_MEMBERS: Final = ("apiVersion", "kind", "spec", "metadata")
# Shows how many lines of a long file are done, and of how many; 0 is unknown.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


def read_manifests(
    file: InputFile,
    progress: Progress = lambda label: nullcontext(lambda *_: None),
    *,
    on_invalid: OnInvalid = stop_at_invalid,
) -> list[FoundManifest]:
    """Every manifest in the file, validated, with each digest that the file states checked."""
    with errors_within(file.name):
        if is_catalogue(file.start()):
            with progress(f"Reading {file.name}") as advance:
                found = read_catalogue(file, lambda lines: advance(lines, 0), on_invalid)
        else:
            found = _read_documents(file)
    if not found:
        why = "holds no manifest; expected a run page or API reply, a bundle, a JSON or YAML manifest, or a catalogue"
        raise Unreadable("NO_MANIFEST", file.name, why)
    return found


def is_bystander(file: InputFile, error: LedgerError) -> bool:
    """Whether a file that could not be read is a README, a picture or the like, and not a broken manifest."""
    if error.code in ("NO_MANIFEST", "BINARY_FILE"):
        return True
    try:
        text = file.read().decode(errors="replace")
    except LedgerError:
        return False
    # A manifest that was cut short may have lost its `apiVersion`, but not its kind as well.
    sign = rf"(?i:api_?version)|kind\W{{1,9}}(?:{'|'.join(SPECS)})"
    return not re.search(sign, text) and not run_page.has_headings(text)


def _read_documents(file: InputFile) -> list[FoundManifest]:
    documents = find_documents(file.text())
    if not documents.values and run_page.has_headings(documents.prose):
        why = 'is a run page without its manifest; open "Show manifest" and save again'
        raise Unreadable("MANIFEST_NOT_SHOWN", "", why)
    if not any(_may_hold_manifests(value) for _, value in documents.values):
        return []
    manifests: list[Manifest] = []
    for line, value in documents.values:
        try:
            manifests += _manifests_in(value, "")
        except LedgerError as error:
            raise (error.within(f"the document at line {line}") if len(documents.values) > 1 else error) from None
    slug = next((native["source"] for native in map(_native, manifests) if native), LOCAL_SLUG)
    found = []
    for manifest in manifests:
        native = _native(manifest)
        source = Source(
            slug=native.get("source", slug), external_id=native.get("externalId"), snapshot_digest=file.digest
        )
        found.append(FoundManifest(manifest, file.name, source))
    api_reply.apply_replies([item for _, value in documents.values for item in _items(value)], found)
    if run_page.is_page(documents.prose):
        _apply_page(documents, [each for each in found if each.manifest.kind in RUN_KINDS])
    return found


def _apply_page(documents: Documents, runs: list[FoundManifest]) -> None:
    if len({run.manifest.digest for run in runs}) > 1:
        lines = " and ".join(str(line) for line, _ in documents.values)
        why = f"this page holds {len(runs)} runs (from lines {lines}); save each page in a file of its own"
        raise Unreadable("SEVERAL_RUNS", "", why)
    for run in runs:
        run_page.check_page(documents.prose, run.manifest.digest)
        run.source = run_page.with_printed_source(documents.prose, run.source)


def _native(manifest: Manifest) -> dict[str, Any]:
    native: dict[str, Any] = manifest.document["spec"].get("sourceNative", {})
    return native


def _may_hold_manifests(value: Any) -> bool:
    members = {*_MANIFEST_MEMBERS, *BUNDLE_MEMBERS, *SUBMISSION_MEMBERS}
    return any(isinstance(item, dict) and item.keys() & members for item in _items(value))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _manifests_in(value: Any, where: str) -> Iterator[Manifest]:
    if isinstance(value, list) and not where:
        for position, item in enumerate(value):
            yield from _manifests_in(item, f"[{position}]")
    elif not isinstance(value, dict):
        if where:
            raise Invalid("INVALID_FIELD", where, "must be a manifest object")
    elif api_reply.is_reply(value):
        yield from api_reply.manifests_in_reply(value, where)
    elif value.keys() & set(_MANIFEST_MEMBERS):
        yield parse_manifest(value, where)
    elif value.keys() & set(BUNDLE_MEMBERS):
        yield from read_bundle(value, where)
    elif value.keys() & set(SUBMISSION_MEMBERS):
        yield from _submission(value, where)
    else:
        raise Unreadable("NOT_A_MANIFEST", where, "is neither a manifest nor a bundle: it has no `kind` and no `run`")


def _submission(bundle: dict[str, Any], where: str) -> Iterator[Manifest]:
    require_members(bundle, where, allowed=SUBMISSION_MEMBERS)
    for member, items in bundle.items():
        if not isinstance(items, list):
            raise Invalid("INVALID_FIELD", child_path(where, member), "must be a list")
        for position, item in enumerate(items):
            place = f"{child_path(where, member)}[{position}]"
            if member == "runs":
                yield from read_bundle(item, place)
            elif member == "implementations":
                require_members(item, place, allowed=("projectSlug", "manifest"), required=("manifest",))
                yield parse_manifest(item["manifest"], f"{place}.manifest")
            else:
                yield parse_manifest(item, place)
