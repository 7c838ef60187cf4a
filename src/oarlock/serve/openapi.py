"""The OpenAPI document of the version that is serving."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.serve.axes import Schema
from oarlock.serve.limits import Limits
from oarlock.serve.scorer import Scorer

_EXAMPLE_VALUES = 5000
_REFUSALS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "403": "The request came from another site's page, or through a name that is not loopback's.",
    "408": "The body came too slowly.",
    "413": "The body or the number of rows is over the limit.",
    "422": "A row cannot be scored.",
    "503": "The server is overloaded. Try again.",
}
_ERROR = {"error": {"type": "string"}, "row": {"type": "integer"}, "field": {"type": ["string", "null"]}}
_OTHERS = {
    "/health": "Whether the server is up, and which version it serves.",
    "/model": "The version, the limits, and why any newer version is not in use.",
    "/metrics": "Counters for Prometheus.",
}


def document(scorer: Scorer, limits: Limits, needs_token: bool) -> Schema:
    intake = scorer.intake
    about = "A field that is not here must be in `shared`." if not scorer.defaults else "Any field may be left out."
    row = _object(intake.fields) | {"description": about}
    given = {
        "rows": {
            "type": "array",
            "items": {"anyOf": [_named("Row"), intake.other_row]} if intake.other_row else _named("Row"),
            "maxItems": limits.rows,
        },
        "shared": {"allOf": [_named("Row"), _object(intake.whole_fields, *intake.whole_fields)]}
        | {"description": "The fields that all rows have in common. A row's own value wins."},
    }
    answer = _answer(scorer)
    paths = {"/predict": _post("predict", "Scores each row, in order.", given, answer, example(scorer))}
    if scorer.rankable:
        ranking = {
            "top": {"type": "integer", "minimum": 1, "description": "How many rows to give."},
            "by": {"enum": scorer.rankable, "description": "The output to rank by, if there are several."},
        }
        order = {"order": {"type": "array", "items": {"type": "integer"}, "description": "The rows' places, from 0."}}
        paths["/rank"] = _post("rank", "Gives the rows best first.", given | ranking, order | answer, example(scorer))
    for path, summary in _OTHERS.items():
        public: Schema = {"security": []} if path == "/health" else {}
        paths[path] = {"get": {"summary": summary, "responses": {"200": {"description": summary}}, **public}}
    components = {"schemas": {"Row": row, "Error": _object(_ERROR, "error")}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Oarlock scoring server", "version": scorer.version},
        "paths": paths,
        "components": components | {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def example(scorer: Scorer) -> Schema:
    """Placeholders, since a vocabulary's keys may be private. A large tensor is left empty."""

    def filled(fields: Mapping[str, Schema]) -> Schema:
        return {name: _placeholder(each) if _count(each) <= _EXAMPLE_VALUES else [] for name, each in fields.items()}

    row, shared = filled(scorer.intake.fields), filled(scorer.intake.whole_fields)
    return {"rows": [row], **({"shared": shared} if shared else {})}


def entry_schemas(scorer: Scorer, by_row: bool = True) -> dict[str, Schema]:
    schemas = {each.name: each.schema for each in scorer.outputs if each.by_row == by_row}
    if scorer.finds_items and by_row:
        schemas["items"] |= {"items": {"type": "string"}, "description": "The items' keys, best first"}
    return schemas


def _answer(scorer: Scorer) -> dict[str, Schema]:
    entries = entry_schemas(scorer)
    entry = next(iter(entries.values())) if len(entries) == 1 else _object(entries, *entries)
    answer: dict[str, Schema] = {"scores": {"type": "array", "items": entry}}
    if whole := entry_schemas(scorer, by_row=False):
        answer["outputs"] = _object(whole, *whole)
    if scorer.classes:
        classes = {name: {"const": names} for name, names in scorer.classes.items()}
        answer["classes"] = _object(classes, *classes) if len(entries) > 1 else next(iter(classes.values()))
    return answer


def _post(name: str, summary: str, given: Schema, answer: Schema, sample: Schema) -> Schema:
    responses = {"200": {"description": "The scores.", **_content(_object(answer, *answer))}}
    responses |= {status: {"description": about, **_content(_named("Error"))} for status, about in _REFUSALS.items()}
    body = _content(_object(given, "rows") | {"additionalProperties": False}, example=sample) | {"required": True}
    return {"post": {"operationId": name, "summary": summary, "requestBody": body, "responses": responses}}


def _content(schema: Schema, **others: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **others}}}


def _object(properties: Mapping[str, Any], *required: str) -> Schema:
    return {"type": "object", "properties": dict(properties), **({"required": list(required)} if required else {})}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _count(schema: Schema) -> int:
    return int(schema.get("minItems", 1)) * _count(schema["items"]) if "items" in schema else 1


def _placeholder(schema: Schema) -> Any:
    if "examples" in schema:
        return schema["examples"][0]
    if "items" in schema:
        return [_placeholder(schema["items"])] * schema.get("minItems", 1)
    kind = schema.get("type", "number")
    return {"string": "text", "boolean": False}.get(kind if isinstance(kind, str) else kind[0], 0)
