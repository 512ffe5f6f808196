"""JSON Schema, with Kafka Connect's annotations: to SQL types, and from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from tailrace import schema as sql
from tailrace.errors import Rejected
from tailrace.formats.codec import Side
from tailrace.formats.json.lenient import UNION_FIELD
from tailrace.formats.json.text import dumps, loads
from tailrace.formats.registry.interface import Registry, Schema
from tailrace.formats.schema_rules import Walk, one_type, with_references
from tailrace.formats.values import declared_decimal

_CONNECT = "org.apache.kafka.connect.data."
_PRECISION = "connect.decimal.precision"
_PRIMITIVES: dict[sql.SqlType, dict[str, Any]] = {
    sql.BOOLEAN: {"type": "boolean"},
    sql.INTEGER: {"type": "integer", "connect.type": "int32"},
    sql.BIGINT: {"type": "integer", "connect.type": "int64"},
    sql.DOUBLE: {"type": "number", "connect.type": "float64"},
    sql.STRING: {"type": "string"},
    sql.BYTES: {"type": "string", "connect.type": "bytes"},
    sql.DATE: {"type": "integer", "connect.type": "int32", "title": f"{_CONNECT}Date"},
    sql.TIME: {"type": "integer", "connect.type": "int32", "title": f"{_CONNECT}Time"},
    sql.TIMESTAMP: {"type": "integer", "connect.type": "int64", "title": f"{_CONNECT}Timestamp"},
}
_TIMES = {spec["title"]: column for column, spec in _PRIMITIVES.items() if "title" in spec}
_BY_NAME = ("properties", "definitions", "$defs")
_INSTANCES = ("const", "default", "enum", "examples")
_CONSTANTS = {bool: "boolean", int: "integer", str: "string", type(None): "null"}


@dataclass(frozen=True)
class Shape:
    """A SQL type, with what the schema says about writing it."""

    type: sql.SqlType
    parts: dict[str, "Shape"] = field(default_factory=dict)
    """An object's properties, a union's branches, or under "" the items of an array or a map."""
    nullable: bool = False
    required: bool = False
    default: Any = None
    is_union: bool = False
    as_entries: bool = False
    """A map that is written as an array of keys and values."""


def parse(schema: Schema, registry: Registry) -> Shape:
    try:
        documents = {name: loads(part.text) for name, part in with_references(schema, registry)}
        return _Parser(documents).shape(documents[""]) or Shape(sql.STRING, nullable=True)
    except LookupError as error:
        raise Rejected(f"the JSON schema is invalid: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Rejected(f"the JSON schema is invalid: {error}") from None


def message_type(root: Shape, full_name: str | None = None) -> sql.SqlType:
    return root.type


def record_type(root: Shape, full_name: str | None = None) -> sql.SqlType:
    parts = {name: record_type(part) for name, part in root.parts.items()}
    match root.type:
        case sql.StructType() if root.is_union:
            return one_type(list(parts.values()))
        case sql.StructType():
            return sql.StructType(tuple(map(sql.Field, parts, parts.values())))
        case sql.ArrayType():
            return sql.ArrayType(parts[""])
        case sql.MapType(key, _):
            return sql.MapType(key, parts[""])
    return root.type


def describe(side: Side) -> Schema:
    title = {"title": name} if (name := side.format.schema_full_name) else {}
    spec = _nullable(side.type) if side.bare else _spec(side.type)
    return Schema("JSON", dumps(title | spec).decode())


def conflicts(new: Shape, old: Shape) -> list[str]:
    return list(_conflicts(new, old, "the message"))


class _Parser:
    def __init__(self, documents: dict[str, Any]) -> None:
        self._walk = Walk()
        self._targets: dict[str, Any] = {}
        """What a `$ref` can name: a document, an `$id`, or either with an anchor."""
        self._bases: dict[int, str] = {}
        """By an object's identity, the URI that its `$ref` is relative to."""
        for name, document in documents.items():
            self._targets[name] = document
            self._index(document, name)

    def _index(self, spec: Any, base: str) -> None:
        if isinstance(spec, dict):
            anchors = [spec.get("$anchor"), spec.get("$dynamicAnchor")]
            # Draft 4 says `id`, and until 2019 an anchor was the fragment of one.
            if isinstance(own := spec.get("$id", spec.get("id")), str):
                base, anchor = _joined(base, own)
                self._targets.setdefault(base, spec)
                anchors.append(anchor)
            self._targets |= {f"{base}#{a}": spec for a in anchors if a and isinstance(a, str)}
            self._bases[id(spec)] = base
            for key in _BY_NAME:
                if isinstance(members := spec.get(key), dict):
                    self._index(list(members.values()), base)
            spec = [inner for key, inner in spec.items() if key not in (*_INSTANCES, *_BY_NAME)]
        for inner in spec if isinstance(spec, list) else ():
            self._index(inner, base)

    def _target(self, reference: str, base: str) -> tuple[str, Any]:
        """What a `$ref` names, with a name for it."""
        document, fragment = _joined(base, reference)
        if document not in self._targets:
            # A registry's reference is named by the text of the `$ref`, whatever its base.
            document = reference.partition("#")[0]
        name = f"{document}#{fragment}"
        if fragment and not fragment.startswith("/"):
            return name, self._targets[name]
        return name, _resolve(self._targets[document], fragment)

    def shape(self, spec: Any) -> Shape | None:
        """None for a schema that only allows null."""
        if isinstance(spec, bool):
            spec = {}
        if reference := spec.get("$ref"):
            name, target = self._target(reference, self._bases.get(id(spec), ""))
            with self._walk.into(name):
                return self.shape(target)
        with self._walk.into():
            shape = self._composed(spec)
        return replace(shape, default=spec["default"]) if shape and "default" in spec else shape

    def _composed(self, spec: dict[str, Any]) -> Shape | None:
        if options := _options(spec):
            return _union([self.shape(option) for option in options])
        if "allOf" in spec:
            own = {key: value for key, value in spec.items() if key != "allOf"}
            parts = [*spec["allOf"], *([own] if "properties" in own else [])]
            shapes = [shape for part in parts if (shape := self.shape(part))]
            merged = {name: part for shape in shapes for name, part in shape.parts.items() if name}
            return _struct(merged) if merged else shapes[0]
        match _kind(spec):
            case "null":
                return None
            case "object":
                return self._object(spec)
            case "array":
                return self._array(spec)
            case kind:
                return Shape(_scalar(kind, spec), nullable=kind is None)

    def _inner(self, spec: Any) -> Shape:
        return self.shape(spec) or Shape(sql.STRING, nullable=True)

    def _array(self, spec: dict[str, Any]) -> Shape:
        items = spec.get("items", {})
        item = self._inner({"anyOf": items} if isinstance(items, list) else items)
        if spec.get("connect.type") == "map":
            value = item.parts["value"]
            return Shape(
                sql.MapType(item.parts["key"].type, value.type), {"": value}, as_entries=True
            )
        return Shape(sql.ArrayType(item.type), {"": item})

    def _object(self, spec: dict[str, Any]) -> Shape:
        properties = spec.get("properties")
        if properties is None:
            value = self._inner(spec.get("additionalProperties", {}))
            return Shape(sql.MapType(sql.STRING, value.type), {"": value})
        required = spec.get("required", ())
        parts = {}
        for name in sorted(properties, key=lambda name: _position(properties[name])):
            if shape := self.shape(properties[name]):
                parts[name] = replace(shape, required=name in required)
        return _struct(parts)


def _joined(base: str, reference: str) -> tuple[str, str]:
    """A document and a fragment. `urljoin` alone would drop a base such as urn:shop:order."""
    document, fragment = urldefrag(reference)
    return urljoin(base, document) if document else base, fragment


def _resolve(document: Any, pointer: str) -> Any:
    for step in unquote(pointer).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        document = document[int(key) if isinstance(document, list) else key]
    return document


def _options(spec: dict[str, Any]) -> list[Any]:
    if isinstance(kinds := spec.get("type"), list):
        return [spec | {"type": kind} for kind in kinds]
    # Beside a type, these only add constraints to it.
    return [] if "type" in spec else spec.get("oneOf") or spec.get("anyOf") or []


def _kind(spec: dict[str, Any]) -> Any:
    if "const" in spec:
        return spec.get("type") or _CONSTANTS.get(type(spec["const"]), "number")
    return spec.get("type") or ("object" if "properties" in spec else None)


def _position(spec: Any) -> float:
    return float(spec.get("connect.index", "inf") if isinstance(spec, dict) else "inf")


def _scalar(kind: str | None, spec: dict[str, Any]) -> sql.SqlType:
    title, width = spec.get("title"), spec.get("connect.type")
    if title == f"{_CONNECT}Decimal":
        parameters = spec.get("connect.parameters", {})
        return declared_decimal(parameters.get(_PRECISION), parameters.get("scale"))
    match kind:
        case "boolean":
            return sql.BOOLEAN
        case "integer" | "number" if title in _TIMES:
            return _TIMES[title]
        case "integer" | "number" if width in ("int8", "int16", "int32"):
            return sql.INTEGER
        case "integer" | "number":
            return sql.BIGINT if kind == "integer" or width == "int64" else sql.DOUBLE
        case "string" | None:
            return sql.BYTES if width == "bytes" else sql.STRING
    raise ValueError(f"{kind} is not a type")


def _struct(parts: dict[str, Shape]) -> Shape:
    fields = tuple(sql.Field(name, part.type) for name, part in parts.items())
    return Shape(sql.StructType(fields), parts)


def _union(options: list[Shape | None]) -> Shape | None:
    branches = [option for option in options if option]
    if not branches:
        return None
    nullable = len(branches) < len(options) or any(branch.nullable for branch in branches)
    if len({branch.type for branch in branches}) == 1:
        return replace(branches[0], nullable=nullable)
    parts = {f"{UNION_FIELD}{index}": branch for index, branch in enumerate(branches)}
    return replace(_struct(parts), nullable=nullable, is_union=True)


def _nullable(column: sql.SqlType) -> dict[str, Any]:
    return {"oneOf": [{"type": "null"}, _spec(column)]}


def _spec(column: sql.SqlType) -> dict[str, Any]:
    match column:
        case sql.DecimalType(precision, scale):
            return {
                "type": "number",
                "title": f"{_CONNECT}Decimal",
                "connect.version": 1,
                "connect.type": "bytes",
                "connect.parameters": {"scale": str(scale), _PRECISION: str(precision)},
            }
        case sql.ArrayType(item):
            return {"type": "array", "items": _nullable(item)}
        case sql.MapType(_, value):
            return {
                "type": "object",
                "connect.type": "map",
                "additionalProperties": _nullable(value),
            }
        case sql.StructType(fields):
            properties = {
                field.name: {"connect.index": index} | _nullable(field.type)
                for index, field in enumerate(fields)
            }
            return {"type": "object", "properties": properties}
    return _PRIMITIVES[column]


def _conflicts(new: Shape, old: Shape, where: str) -> Iterator[str]:
    was, now = _spec(old.type)["type"], _spec(new.type)["type"]
    if was != now and (was, now) != ("integer", "number"):
        yield f"{where} can no longer be {old.type}"
        return
    if old.nullable and not new.nullable:
        yield f"{where} can no longer be null"
    for name, part in new.parts.items():
        if name in old.parts:
            yield from _conflicts(part, old.parts[name], f"property {name}" if name else where)
        elif part.required and part.default is None:
            yield f"the new property {name} is required, and has no default"
