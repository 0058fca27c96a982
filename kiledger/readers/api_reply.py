"""What KernelIndex's API answers for one run: a view of it, with its bundle as the member `manifest`.

A serving run's `manifest` is the run alone. The reply gains members over time, so unknown ones are passed over.
"""

from typing import Any

import msgspec

from kiledger.readers.found import FoundManifest, read_bundle, require_digest
from ledger.errors import Unreadable
from ledger.manifests import fields as f
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.shapes import convert
from ledger.strict_json import child_path


class _Run(msgspec.Struct, rename="camel"):
    digest: str
    id: f.Text200 | None = None
    published_at: f.Text100 | None = None


class _Retraction(msgspec.Struct):
    reason: str | None = None


class _Lifecycle(msgspec.Struct):
    retracted: _Retraction | None = None


class _Reply(msgspec.Struct):
    run: _Run
    manifest: dict[str, Any] | None = None
    evidence: str | None = None
    lifecycle: _Lifecycle | None = None


def is_reply(value: Any) -> bool:
    """A bundle has a `run` too, but that is a manifest, which never states its own digest."""
    run = value.get("run") if isinstance(value, dict) else None
    return isinstance(run, dict) and "digest" in run and "spec" not in run


def manifests_in_reply(value: Any, where: str) -> tuple[Manifest, ...]:
    """The run comes first, and has the digest that the reply states."""
    reply, place = convert(value, _Reply, where), child_path(where, "manifest")
    if reply.manifest is None:
        why = "is KernelIndex's reply about a run, without its member `manifest`; save the whole reply"
        raise Unreadable("MANIFEST_NOT_SHOWN", where, why)
    found = (parse_manifest(reply.manifest, place),) if "kind" in reply.manifest else read_bundle(reply.manifest, place)
    require_digest(reply.run.digest, found[0].digest, child_path(where, "run.digest"))
    return found


def apply_replies(values: list[Any], found: list[FoundManifest]) -> None:
    """Give each run what its reply says beside the manifests. `manifests_in_reply` has checked the replies."""
    replies = {reply.run.digest: reply for reply in (convert(value, _Reply, "") for value in values if is_reply(value))}
    for each in found:
        if reply := replies.get(each.manifest.digest):
            run = reply.run
            each.source = msgspec.structs.replace(each.source, upstream_id=run.id, published_at=run.published_at)
            each.claimed_level = reply.evidence if reply.evidence in ("verified", "replicated") else None
            if reply.lifecycle and (retracted := reply.lifecycle.retracted):
                each.retraction = (retracted.reason or "Retracted on KernelIndex")[:2000]
