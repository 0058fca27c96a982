"""The OpenAPI document, arranged for reading."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

_BOUNDS: Final = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "minLength": "at least {} long",
    "maxLength": "up to {} characters",
    "minItems": "{} or more items",
    "maxItems": "up to {} items",
    "contentEncoding": "in {}",
    "default": "default {}",
}
Schema = Mapping[str, Any]


class Word(NamedTuple):
    """A piece of a type's description. With `schema`, it links to that schema."""

    text: str
    schema: str | None = None


class Member(NamedTuple):
    name: str
    required: bool
    type: list[Word]
    notes: str


def operations_by_tag(document: Schema) -> dict[str, list[Schema]]:
    """Each operation as OpenAPI describes it, with its parameters, body and responses made ready to show."""
    sections: dict[str, list[Schema]] = {}
    for path, methods in document["paths"].items():
        for method, described in methods.items():
            parameters = [
                _member(each["name"], each["schema"], each.get("required", False), each.get("description"))
                for each in described.get("parameters", ())
            ]
            responses = [
                Member(status, True, _content(response), _meaning(response))
                for status, response in sorted(described["responses"].items())
            ]
            body = _content(described.get("requestBody", {}))
            shown = {"method": method, "path": path, "parameters": parameters, "body": body, "responses": responses}
            sections.setdefault(described["tags"][0], []).append({"summary": "", "description": ""} | described | shown)
    return sections


def schemas(document: Schema) -> dict[str, list[Member]]:
    return {name: list(_members(schema)) for name, schema in sorted(document["components"]["schemas"].items())}


def _members(schema: Schema) -> Iterator[Member]:
    for option in schema.get("oneOf", ()):
        yield _member("one of", option, True)
    for name, member in schema.get("properties", {}).items():
        yield _member(name, member, name in schema.get("required", ()))


def _member(name: str, schema: Schema, required: bool, description: str | None = None) -> Member:
    options = [schema, *schema.get("oneOf", ()), *schema.get("anyOf", ())]
    bounds = [text.format(each[key]) for each in options for key, text in _BOUNDS.items() if each.get(key) is not None]
    notes = [description or schema.get("description"), ", ".join(dict.fromkeys(bounds))]
    return Member(name, required, _type(schema), "; ".join(filter(None, notes)))


def _meaning(response: Schema) -> str:
    """Leave out Litestar's default description of a success, which adds nothing."""
    return "" if response["description"].startswith("Request fulfilled") else str(response["description"])


def _content(carrier: Schema) -> list[Word]:
    for media_type, content in carrier.get("content", {}).items():
        return _type(content.get("schema", {})) if media_type.endswith("json") else [Word(media_type)]
    return []


def _type(schema: Schema) -> list[Word]:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [Word(name, name)]
    if options := schema.get("oneOf") or schema.get("anyOf"):
        return _joined([_type(option) for option in options], " or ")
    if "const" in schema or "enum" in schema:
        values = schema.get("enum") or [schema["const"]]
        return [Word(" | ".join("null" if each is None else str(each) for each in values))]
    if "contentSchema" in schema:
        return [Word("encoded "), *_type(schema["contentSchema"])]
    if isinstance(schema.get("items"), Mapping):
        return [Word("list of "), *_type(schema["items"])]
    if members := schema.get("properties"):
        inner = _joined([[Word(f"{name}: "), *_type(member)] for name, member in members.items()], ", ")
        return [Word("{"), *inner, Word("}")]
    if schema.get("additionalProperties") and isinstance(schema["additionalProperties"], Mapping):
        return [Word("map of "), *_type(schema["additionalProperties"])]
    kind = schema.get("type", "any")
    return [Word(kind if isinstance(kind, str) else " or ".join(kind))]


def _joined(parts: list[list[Word]], separator: str) -> list[Word]:
    return [word for part in parts for word in (Word(separator), *part)][1:]
