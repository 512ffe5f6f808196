"""Avro schemas: their tree, their SQL types, the one for some columns, and their evolution."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tailrace import schema as sql
from tailrace.errors import Rejected
from tailrace.formats.codec import Side
from tailrace.formats.flat import Kind, Step
from tailrace.formats.json.text import dumps, loads
from tailrace.formats.registry.interface import Registry, Schema
from tailrace.formats.schema_rules import Walk, one_type, with_references
from tailrace.formats.values import RANGES, declared_decimal

NO_DEFAULT: Any = object()

_SCALARS: dict[str, sql.SqlType] = {
    "boolean": sql.BOOLEAN,
    "int": sql.INTEGER,
    "long": sql.BIGINT,
    "float": sql.DOUBLE,
    "double": sql.DOUBLE,
    "string": sql.STRING,
    "enum": sql.STRING,
    "bytes": sql.BYTES,
    "fixed": sql.BYTES,
}
_LOGICAL: dict[tuple[str, str], sql.SqlType] = {
    ("int", "date"): sql.DATE,
    ("int", "time-millis"): sql.TIME,
    ("long", "timestamp-millis"): sql.TIMESTAMP,
}
_FINE_TIMES: dict[str, tuple[sql.SqlType, int]] = {
    "time-micros": (sql.TIME, 1000),
    "timestamp-micros": (sql.TIMESTAMP, 1000),
    "timestamp-nanos": (sql.TIMESTAMP, 1_000_000),
    "local-timestamp-micros": (sql.TIMESTAMP, 1000),
    "local-timestamp-nanos": (sql.TIMESTAMP, 1_000_000),
}

_DEFAULT_NAME = "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema"
_PRIMITIVES: dict[str, Any] = {
    "BOOLEAN": "boolean",
    "INTEGER": "int",
    "BIGINT": "long",
    "DOUBLE": "double",
    "STRING": "string",
    "BYTES": "bytes",
    "DATE": {"type": "int", "logicalType": "date"},
    "TIME": {"type": "int", "logicalType": "time-millis"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-millis"},
}

_FLAT = {
    "boolean": Kind.BOOLEAN,
    "int": Kind.ZIGZAG32,
    "enum": Kind.ZIGZAG32,
    "long": Kind.ZIGZAG64,
    "float": Kind.FLOAT,
    "double": Kind.DOUBLE,
    "string": Kind.STRING,
    "bytes": Kind.BYTES,
}

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


@dataclass(eq=False)
class Member:
    name: str
    node: "Node"
    default: Any = NO_DEFAULT
    aliases: tuple[str, ...] = ()
    constant: bytes | None = None
    """The default as it would be written, for a member that only a later schema has."""


@dataclass(eq=False)
class Node:
    kind: str
    name: str = ""
    """The full name of a record, an enum or a fixed."""
    scalar: sql.SqlType | None = None
    logical: str = ""
    size: int = 0
    scale: int = 0
    aliases: tuple[str, ...] = ()
    """Its earlier labels."""
    symbols: tuple[str, ...] = ()
    children: list["Node"] = field(default_factory=list)
    """The branches of a union, or the one type in an array or a map."""
    members: list[Member] = field(default_factory=list)
    absent: list[Member] = field(default_factory=list)
    """The members that a later schema adds, with a default."""
    marked_as_entry: bool = False
    takes_no_bytes: bool = False

    @property
    def label(self) -> str:
        """Also the name of its field, in the STRUCT that a union becomes."""
        return self.name.rpartition(".")[2] or self.kind

    @property
    def branches(self) -> list["Node"]:
        """What a value other than null may be."""
        options = self.children if self.kind == "union" else [self]
        return [option for option in options if option.kind != "null"]

    @property
    def holds_entries(self) -> bool:
        """Whether it is an array of keys and values, which is how ksqlDB writes a MAP."""
        members = self.children[0].members if self.kind == "array" else []
        return [member.name for member in members] == ["key", "value"]

    @property
    def is_fine_time(self) -> bool:
        return self.kind == "long" and self.logical in _FINE_TIMES

    def ticks_per_milli(self, column: sql.SqlType) -> int | None:
        """For a time finer than milliseconds, against a column of that kind of time."""
        kind, ticks = _FINE_TIMES.get(self.logical, (None, None))
        return ticks if self.kind == "long" and kind == column else None


def flat_step(node: Node) -> tuple[Node, Step] | None:
    """For a scalar, or a union of one with null: that scalar, and how the C module finds it."""
    if len(node.branches) != 1 or len(node.children) > 2 or node.branches[0].kind not in _FLAT:
        return None
    (scalar,) = node.branches
    tags = {child.kind: 2 * index for index, child in enumerate(node.children)}
    kind, allowed = _FLAT[scalar.kind], RANGES["INTEGER" if scalar.kind == "int" else "BIGINT"]
    if scalar.kind == "enum":
        allowed = range(len(scalar.symbols))
    return scalar, Step(kind, -1, tags.get(scalar.kind, -1), tags.get("null", -1), allowed)


def parse(schema: Schema, registry: Registry) -> Node:
    parser = _Parser()
    try:
        return [parser.node(loads(part.text), "") for _, part in with_references(schema, registry)][
            -1
        ]
    except KeyError as error:
        raise Rejected(f"the Avro schema is invalid: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Rejected(f"the Avro schema is invalid: {error}") from None


def message_type(root: Node, full_name: str | None = None) -> sql.SqlType:
    return _sql_type(root, Walk())


def record_type(root: Node, full_name: str | None = None) -> sql.SqlType:
    return _sql_type(root, Walk(), merged=True)


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, Node] = {}
        self._walk = Walk()

    def node(self, spec: Any, namespace: str) -> Node:
        with self._walk.into():
            if isinstance(spec, list):
                return Node("union", children=[self.node(branch, namespace) for branch in spec])
            return self._object({"type": spec} if isinstance(spec, str) else spec, namespace)

    def _object(self, spec: dict[str, Any], namespace: str) -> Node:
        match kind := spec["type"]:
            case dict() | list():
                return self.node(kind, namespace)
            case "null":
                return Node(kind, takes_no_bytes=True)
            case "array" | "map":
                inner = spec["items" if kind == "array" else "values"]
                return Node(kind, children=[self.node(inner, namespace)])
            case "record" | "error":
                return self._record(spec, self._define(Node("record"), spec, namespace))
            case "enum" | "fixed":
                return self._define(_scalar(spec), spec, namespace)
            case _ if kind in _SCALARS:
                return _scalar(spec)
        if known := self._named.get(f"{namespace}.{kind}") or self._named.get(kind):
            return known
        raise ValueError(f"the type {kind} is not defined")

    def _define(self, node: Node, spec: dict[str, Any], namespace: str) -> Node:
        name, namespace = spec["name"], spec.get("namespace", namespace)
        node.name = name if "." in name or not namespace else f"{namespace}.{name}"
        node.aliases = tuple(alias.rpartition(".")[2] for alias in spec.get("aliases", ()))
        self._named[node.name] = node
        return node

    def _record(self, spec: dict[str, Any], record: Node) -> Node:
        for member in spec["fields"]:
            node = self.node(member["type"], record.name.rpartition(".")[0])
            default, aliases = member.get("default", NO_DEFAULT), tuple(member.get("aliases", ()))
            record.members.append(Member(str(member["name"]), node, default, aliases))
        record.takes_no_bytes = all(member.node.takes_no_bytes for member in record.members)
        record.marked_as_entry = "MapEntry" in (spec.get("connect.internal.type"), record.label)
        return record


def _scalar(spec: dict[str, Any]) -> Node:
    kind, logical = spec["type"], str(spec.get("logicalType", ""))
    node = Node(kind, scalar=_LOGICAL.get((kind, logical), _SCALARS[kind]), logical=logical)
    if kind == "enum":
        node.symbols = tuple(map(str, spec["symbols"]))
    if kind == "fixed":
        node.size = max(0, int(spec["size"]))
        node.takes_no_bytes = node.size == 0
    if logical == "decimal" and node.scalar == sql.BYTES:
        # Avro says to ignore an invalid logical type, which leaves the bytes.
        with suppress(ValueError):
            node.scalar = declared_decimal(spec.get("precision"), spec.get("scale"))
            node.scale = int(spec.get("scale") or 0)
    return node


def _sql_type(node: Node, walk: Walk, merged: bool = False) -> sql.SqlType:
    """A union is a STRUCT with a field for each branch, unless the branches are `merged`."""
    inner = partial(_sql_type, walk=walk, merged=merged)

    def struct(members: list[tuple[str, Node]]) -> sql.StructType:
        return sql.StructType(tuple(sql.Field(name, inner(n)) for name, n in members if n.branches))

    if node.scalar:
        return node.scalar
    if node.kind == "union" and len(node.branches) == 1:
        return inner(node.branches[0])
    with walk.into(node.name):
        match node.kind:
            case "record":
                return struct([(member.name, member.node) for member in node.members])
            case "union" if merged:
                return one_type(list(map(inner, node.branches)))
            case "union":
                return struct([(branch.label, branch) for branch in node.branches])
            case "map":
                return sql.MapType(sql.STRING, inner(node.children[0]))
            case "array" if node.holds_entries and node.children[0].marked_as_entry:
                return sql.MapType(*(inner(m.node) for m in node.children[0].members))
            case "array":
                return sql.ArrayType(inner(node.children[0]))
    return sql.STRING  # Only ever NULL, which any type can hold.


def describe(side: Side) -> Schema:
    """The schema of some columns, shaped and named as in ksqlDB, so that subjects carry over."""
    spec = _spec(side.type, side.format.schema_full_name or _DEFAULT_NAME, set())
    return Schema("AVRO", dumps(spec).decode())


def _spec(column: sql.SqlType, name: str, taken: set[str]) -> Any:
    match column:
        case sql.DecimalType(precision, scale):
            return {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": precision,
                "scale": scale,
            }
        case sql.ArrayType(item):
            return {"type": "array", "items": ["null", _spec(item, name, taken)]}
        case sql.MapType(key, value):
            entry = _record(name, taken)
            entry["fields"] = [
                _field("key", _spec(key, f"{name}_MapKey", taken)),
                _field("value", _spec(value, f"{name}_MapValue", taken)),
            ]
            return {"type": "array", "items": entry | {"connect.internal.type": "MapEntry"}}
        case sql.StructType(fields):
            return _record(name, taken) | {
                "fields": [_field(f.name, _spec(f.type, f"{name}_{f.name}", taken)) for f in fields]
            }
    return _PRIMITIVES[column.name]


def _record(name: str, taken: set[str]) -> dict[str, Any]:
    # The paths A_B and A->B would otherwise define one name twice.
    while name in taken:
        name += "_"
    taken.add(name)
    namespace, _, simple = name.rpartition(".")
    return {"type": "record", "name": simple} | ({"namespace": namespace} if namespace else {})


def _field(name: str, spec: Any) -> dict[str, Any]:
    return {"name": name, "type": ["null", spec], "default": None}


def conflicts(new: Node, old: Node) -> list[str]:
    """Why a new schema cannot read what an old one wrote, by Avro's rules of resolution."""
    return list(_conflicts(new, old, "the message", set()))


def _conflicts(new: Node, old: Node, where: str, seen: set[tuple[Node, Node]]) -> Iterator[str]:
    if (new, old) in seen:
        return
    seen.add((new, old))
    readers = new.children if new.kind == "union" else [new]
    for written in old.children if old.kind == "union" else [old]:
        reader = next((option for option in readers if _resolves(option, written)), None)
        if reader is None:
            yield f"{where} can no longer be {written.label}"
        elif reader.kind == "record":
            yield from _member_conflicts(reader, written, seen)
        elif reader.children:
            yield from _conflicts(reader.children[0], written.children[0], where, seen)
        elif lost := set(written.symbols) - set(reader.symbols):
            yield f"{where} can no longer be {', '.join(sorted(lost))}"


def _member_conflicts(new: Node, old: Node, seen: set[tuple[Node, Node]]) -> Iterator[str]:
    before = {member.name: member.node for member in old.members}
    for member in new.members:
        name = next((name for name in (member.name, *member.aliases) if name in before), None)
        if name is not None:
            yield from _conflicts(member.node, before[name], f"field {member.name}", seen)
        elif member.default is NO_DEFAULT:
            yield f"the new field {member.name} has no default"


def _resolves(new: Node, old: Node) -> bool:
    same = (new.kind, new.label, new.size) == (old.kind, old.label, old.size)
    return same or new.kind in _PROMOTIONS.get(old.kind, ())
