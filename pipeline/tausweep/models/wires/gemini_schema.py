"""Rewrites a tool's JSON Schema in the subset of OpenAPI that Gemini's `parameters` takes.

The result is the one that LiteLLM gives, so that a model sees the tools as it does upstream.
"""

from tausweep.episode.transcript import Json

_KEPT = frozenset(
    (
        *("type", "title", "description", "nullable", "default", "example", "pattern"),
        *("minItems", "maxItems", "minProperties", "maxProperties", "minLength", "maxLength"),
        *("minimum", "maximum", "required", "enum", "format", "items", "properties", "anyOf"),
    )
)
_DEEPEST = 32  # a schema that refers to itself has no end


class _OutsideTheSubset(Exception):
    pass


def parameters_of(schema: Json | None) -> Json:
    """Return a declaration's field for a schema. One that the subset cannot say goes unchanged."""
    if schema is None:
        return {}
    try:
        return {"parameters": _rewritten(schema, schema.get("$defs", {}), 0)}
    except _OutsideTheSubset:
        return {"parametersJsonSchema": schema}


def _rewritten(schema: object, definitions: Json, depth: int) -> Json:
    if not isinstance(schema, dict) or depth > _DEEPEST:
        raise _OutsideTheSubset

    def inner(part: object) -> Json:
        return _rewritten(part, definitions, depth + 1)

    if "$ref" in schema:
        if (target := definitions.get(schema["$ref"].removeprefix("#/$defs/"))) is None:
            raise _OutsideTheSubset
        return inner(target)
    kind, values = schema.get("type", "object"), schema.get("enum", [])
    odd_enum = values and (kind != "string" or "" in values)
    if not isinstance(kind, str) or odd_enum or schema.keys() & {"allOf", "oneOf", "const"}:
        raise _OutsideTheSubset
    if "anyOf" in schema:  # nothing may stand beside it, so its words move into each branch
        words = {name: schema[name] for name in ("title", "description") if schema.get(name)}
        branches = [branch for branch in schema["anyOf"] if branch != {"type": "null"}]
        nullable = {"nullable": True} if branches != schema["anyOf"] else {}
        return {"anyOf": [inner(branch) | nullable | words for branch in branches]}
    result = {name: value for name, value in schema.items() if name in _KEPT} | {"type": kind}
    if result.get("format") not in ("enum", "date-time"):
        result.pop("format", None)
    if kind == "array":
        result["items"] = inner(schema.get("items", {}))
    if schema.get("properties"):
        result["properties"] = {name: inner(part) for name, part in schema["properties"].items()}
    elif "properties" in schema:
        result.pop("required", None)
        del result["properties"]
    return result
