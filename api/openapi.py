"""The OpenAPI document. Litestar describes the routes; this adds the bodies that handlers read or send raw."""

import json
import re
from typing import Any, Final

import msgspec
from litestar import Litestar, get

from api.problems import AnyRequest
from api.public_url import path_prefix
from ledger.events.predicates import PREDICATES
from ledger.events.statement import PAYLOAD_TYPE, PREDICATE_PREFIX, STATEMENT_TYPE
from ledger.limits import BATCH_EVENTS
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import API_VERSION, SPECS
from projections.verify.dossier_format import Dossier
from projections.wire import PROBLEM_TYPE, ArtifactQuery, ManifestQuery, Problem, SealSignature

# These are the characters that Python's \s matches. JavaScript's adds U+FEFF, and lacks U+001C to U+001F and U+0085.
_SPACES: Final = r"\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_ESCAPE: Final = re.compile(r"\\.")
_CLASS_OR_ESCAPE: Final = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.")
_OUTSIDE_A_CLASS: Final = {r"\A": "^", r"\Z": "$", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}

_READ_PROBLEMS: Final = {
    "404": "The ledger does not hold it",
    "409": "The prefix matches more than one id",
    "422": "A parameter is invalid",
    "503": "The server cannot answer now; try again",
}
_WRITE_PROBLEMS: Final = {
    "400": "The request is malformed or badly signed",
    "403": "The signer is not allowed to do this",
    "404": "The request names an unknown run or event",
    "409": "The request conflicts with the log",
    "413": "The request is too large",
    "422": "The request breaks a rule",
    "429": "A rate limit was reached; see Retry-After",
    "503": "The server cannot answer now; sending the same event again is safe",
}
_BASE64: Final = {"type": "string", "contentEncoding": "base64"}


def portable_pattern(pattern: str) -> str:
    """Translate a Python regular expression into JavaScript's dialect, which JSON Schema uses."""
    return _CLASS_OR_ESCAPE.sub(_translate_piece, pattern)


def _translate_piece(piece: re.Match[str]) -> str:
    if piece[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _SPACES if escape[0] == r"\s" else escape[0], piece[0])
    return _OUTSIDE_A_CLASS.get(piece[0], piece[0])


@get("/openapi.json", include_in_schema=False)
async def get_openapi(request: AnyRequest) -> dict[str, Any]:
    return document(request.app) | {"servers": [{"url": path_prefix(request) or "/"}]}


def document(app: Litestar) -> dict[str, Any]:
    if "openapi" not in app.state:
        app.state["openapi"] = _complete(app.openapi_schema.to_schema())
    described: dict[str, Any] = app.state["openapi"]
    return described


def _complete(generated: dict[str, Any]) -> dict[str, Any]:
    # Litestar writes `int | float` as oneOf, which would reject every whole number because it matches both.
    described: dict[str, Any] = json.loads(json.dumps(generated).replace('"oneOf":', '"anyOf":'))
    operations = {
        operation["operationId"]: operation for path in described["paths"].values() for operation in path.values()
    }
    described["components"]["schemas"] = _signed_schemas() | described["components"]["schemas"]
    for operation in operations.values():
        operation["responses"].pop("400", None)
        problems = _WRITE_PROBLEMS if operation["operationId"].startswith(("submit", "lookUp")) else _READ_PROBLEMS
        for status, meaning in problems.items():
            operation["responses"][status] = {"description": meaning, **_json(_ref("Problem"), PROBLEM_TYPE)}
    batch = {"type": "array", "items": _ref("Envelope"), "maxItems": BATCH_EVENTS}
    for name, schema in (
        ("submitEvent", _ref("Envelope")),
        ("submitBatch", batch),
        ("lookUpManifests", _ref("ManifestQuery")),
        ("lookUpArtifacts", _ref("ArtifactQuery")),
        ("submitSealSignature", _ref("SealSignature")),
    ):
        operations[name]["requestBody"] = {"required": True, **_json(schema)}
    raw = _json({"type": "string", "format": "binary"}, "application/octet-stream")
    operations["submitArtifact"]["requestBody"] = {"required": True, **raw}
    operations["getArtifact"]["responses"]["200"] = {"description": "The bytes", **raw}
    uploaded = operations["submitArtifact"]["responses"]
    uploaded["200"] = {**uploaded["201"], "description": "The bytes were held already"}
    for name in ("getArtifact", "submitArtifact"):
        operations[name]["responses"]["410"] = {**uploaded["404"], "description": "A maintainer erased the artifact"}
    submitted = operations["submitEvent"]["responses"]
    submitted["201"]["description"] = "The event was appended"
    submitted["200"] = {**submitted["201"], "description": "The event was already in the log"}
    operations["getManifest"]["responses"]["200"] = {"description": "The manifest", **_json(_ref("Manifest"))}
    operations["getDossier"]["responses"]["200"] = {"description": "The dossier", **_json(_ref("Dossier"))}
    operations["getExport"]["responses"]["200"] = {
        "description": 'A line {"format", "checkpoint"}, then a line {"leaf", "payload"} for each event',
        "content": {"application/jsonl": {"schema": {"type": "string"}}},
    }
    return dict(json.loads(json.dumps(described), object_hook=_with_portable_pattern))


def _with_portable_pattern(schema: dict[str, Any]) -> dict[str, Any]:
    pattern = schema.get("pattern")
    return schema | {"pattern": portable_pattern(pattern)} if isinstance(pattern, str) else schema


def _signed_schemas() -> dict[str, Any]:
    shapes: list[Any] = [Problem, ManifestQuery, ArtifactQuery, SealSignature, Dossier, Metadata]
    shapes += [*SPECS.values(), *PREDICATES.values()]
    components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")[1]
    schemas: dict[str, Any] = _without_nulls(components)
    for shape in PREDICATES.values():
        predicate = schemas[shape.__name__]
        predicate["required"] += ["origin", "publicKey", "issuedAt"]
        for member in ("origin", "publicKey", "issuedAt"):
            del predicate["properties"][member]["default"]
    schemas["ManifestIngested"]["properties"]["manifest"] = _ref("Manifest")
    schemas["RerunCompleted"]["properties"] |= {"run": _ref("Manifest"), "environment": _ref("Manifest")}
    subject = _object(digest=_object(sha256={"type": "string", "pattern": "^[0-9a-f]{64}$"}))
    subject["properties"]["name"] = {
        "description": "Usually sha256:<hex>. The ledger ignores it. A withdrawal or self-revocation must omit it."
    }
    statements = [
        _object(
            _type={"const": STATEMENT_TYPE},
            subject={"type": "array", "items": subject, "minItems": 1, "maxItems": 1},
            predicateType={"const": PREDICATE_PREFIX + name},
            predicate=_ref(shape.__name__),
        )
        for name, shape in PREDICATES.items()
    ]
    manifests = [
        _object(apiVersion={"const": API_VERSION}, kind={"const": kind}, metadata=_ref("Metadata"), spec=_ref(kind))
        for kind in SPECS
    ]
    envelope = _object(
        payloadType={"const": PAYLOAD_TYPE},
        payload={**_BASE64, "contentMediaType": PAYLOAD_TYPE, "contentSchema": _ref("Statement")},
        signatures={"type": "array", "items": _object(sig=_BASE64), "minItems": 1, "maxItems": 1},
    )
    return schemas | {"Manifest": {"oneOf": manifests}, "Statement": {"oneOf": statements}, "Envelope": envelope}


def _without_nulls(schema: Any) -> Any:
    """An optional member of a signed document is left out, never null."""
    if not isinstance(schema, dict):
        return schema
    if "anyOf" in schema and schema.get("default", ...) is None:
        options = [option for option in schema["anyOf"] if option != {"type": "null"}]
        return options[0] if len(options) == 1 else {"anyOf": options}
    return {name: _without_nulls(value) for name, value in schema.items()}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema}}}
