"""Writes rows as Avro, with our own schema or with one that a user registered."""

import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import call
from typing import Any

from tailrace.formats.avro.schema import NO_DEFAULT, Member, Node, flat_step
from tailrace.formats.codec import Convert, Misfit, Side, each, picker
from tailrace.formats.flat import Step, accelerated
from tailrace.formats.schema_rules import Writer, clash, coercion, inside, places, then, unchanged
from tailrace.formats.values import decimal_to_bytes, misfit
from tailrace.schema import ArrayType, DecimalType, Field, MapType, Row, SqlType, StructType

_END = b"\0"
_PAIR = 1 << 14
"""Numbers are written fourteen bits at a time, from tables of the bytes that those bits give."""
_SHORT = _PAIR // 2
_MORE = [bytes((low, high)) for high in range(128, 256) for low in range(128, 256)]
_LAST = [bytes((low,)) for low in range(128)] + [
    bytes((low, high)) for high in range(1, 128) for low in range(128, 256)
]
_double = struct.Struct("<d").pack


def writer(root: Node, side: Side) -> Writer:
    """Raises `Misfit` if the schema cannot hold the columns."""
    if side.bare:
        with inside(side.fields[0].name):
            # Confluent's serializers leave out the length of a message that is only bytes.
            raw = root.kind == "bytes"
            write = (_conversion(root, side.type) or unchanged) if raw else _value(root, side.type)
        return lambda row: each([side.fields[0].name], [write], row)[0]
    if root.kind == "record":
        write_row = _record(root, side.fields)
        filled = places(side.fields, [member.name for member in root.members])
        steps = [_step(m.node, side.fields, filled.get(m.name)) for m in root.members]
        return accelerated("write_avro", steps, write_row)
    write, names = _value(root, side.type), [field.name for field in side.fields]
    return lambda row: write(dict(zip(names, row, strict=True)))


def _step(node: Node, fields: Sequence[Field], place: int | None) -> Step | None:
    if place is None or (found := flat_step(node)) is None or found[0].kind in ("enum", "float"):
        return None
    scalar, step = found
    return step._replace(place=place, convert=_conversion(scalar, fields[place].type))


def _long(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    if rest < _PAIR:
        return _LAST[rest]
    data = _MORE[rest & 16383]
    while (rest := rest >> 14) >= _PAIR:
        data += _MORE[rest & 16383]
    return data + _LAST[rest]


def _bytes(data: bytes) -> bytes:
    return _long(len(data)) + data


def _string(text: str) -> bytes:
    return _bytes(text.encode())


def _float(number: float) -> bytes:
    try:
        return struct.pack("<f", number)
    except OverflowError:
        raise misfit(number, "an Avro float") from None


def _enum(node: Node, symbol: str) -> bytes:
    if symbol not in node.symbols:
        raise misfit(symbol, f"the enum {node.label}")
    return _long(node.symbols.index(symbol))


def _fixed(node: Node, data: bytes) -> bytes:
    if len(data) != node.size:
        raise misfit(data, f"{node.size} bytes")
    return data


_PRIMITIVES: dict[str, Convert] = {
    "null": lambda _: b"",
    "boolean": lambda flag: _LAST[flag],
    "int": _long,
    "long": _long,
    "float": _float,
    "double": _double,
    "bytes": _bytes,
    "string": _string,
}


def _scalar(node: Node) -> Convert:
    return _PRIMITIVES.get(node.kind) or partial(_enum if node.kind == "enum" else _fixed, node)


def _blocks(items: Sequence[bytes]) -> bytes:
    return _long(len(items)) + b"".join(items) + _END if items else _END


def _value(node: Node, given: SqlType, default: bytes | None = None) -> Convert:
    """Writes a value or NULL. Where the schema has no null, NULL takes the default."""
    null = _null(node) or default
    branches = node.branches
    if node.kind != "union":
        tag, write = b"", _present(node, given)
    elif len(branches) == 1:
        tag, write = _long(node.children.index(branches[0])), _present(branches[0], given)
    else:
        tag, write = b"", _one_of(node, given)

    if null is not None and (quick := _quick(write, tag, null)):
        return quick

    def write_or_null(value: Any) -> bytes:
        if value is not None:
            written: bytes = tag + write(value)
            return written
        if null is None:
            raise Misfit("the schema does not allow NULL")
        return null

    return write_or_null


def _quick(write: Convert, tag: bytes, null: bytes) -> Convert | None:
    """For the commonest columns, one call where there would be two or three."""
    if write not in (_string, _long):
        return None
    whole, begun = _tagged(tag)

    def text(value: str | None) -> bytes:
        if value is None:
            return null
        size = len(data := value.encode())
        return (whole[size] if size < _SHORT else tag + _long(size)) + data

    def number(value: int | None) -> bytes:
        if value is None:
            return null
        if value < _SHORT:
            return whole[value] if value >= 0 else tag + _long(value)
        data, rest = begun[value % _SHORT], value // _SHORT
        while rest >= _PAIR:
            data += _MORE[rest % _PAIR]
            rest //= _PAIR
        return data + _LAST[rest]

    return text if write is _string else number


@lru_cache(maxsize=8)
def _tagged(tag: bytes) -> tuple[list[bytes], list[bytes]]:
    """A union's tag with each short number, and with each start of a longer one."""
    return [tag + data for data in _LAST[::2]], [tag + data for data in _MORE[::2]]


def _null(node: Node) -> bytes | None:
    kinds = [branch.kind for branch in node.children] if node.kind == "union" else []
    return _long(kinds.index("null")) if "null" in kinds else b"" if node.kind == "null" else None


def _present(node: Node, given: SqlType) -> Convert:
    match node.kind, given:
        case "record", StructType(fields):
            write_row = _record(node, fields)
            return lambda value: write_row(tuple(value.values()))
        case "array", ArrayType(item):
            write = _value(node.children[0], item)
            return lambda items: _blocks(list(map(write, items)))
        case "array", MapType(key, value) if node.holds_entries:
            write_entry = _record(node.children[0], (Field("key", key), Field("value", value)))
            return lambda pairs: _blocks(list(map(write_entry, pairs.items())))
        case "map", MapType(_, value):
            write = _value(node.children[0], value)
            return lambda pairs: _blocks([_key(key) + write(item) for key, item in pairs.items()])
    if node.kind == "null":
        return _PRIMITIVES["null"]
    return then(_conversion(node, given), _scalar(node)) or unchanged


def _key(key: str | None) -> bytes:
    if key is None:
        raise Misfit("the schema does not allow a NULL key in a map")
    return _string(key)


def _conversion(node: Node, given: SqlType) -> Convert | None:
    if node.scalar is None:
        raise clash(given, f"an Avro {node.kind}")
    if ticks := node.ticks_per_milli(given):
        return lambda time: time * ticks
    if isinstance(node.scalar, DecimalType):
        unscaled = partial(decimal_to_bytes, scale=node.scale, size=node.size or None)
        return then(coercion(given, node.scalar), unscaled)
    return coercion(given, node.scalar)


def _one_of(union: Node, given: SqlType) -> Convert:
    """A union of several types is a STRUCT with a field for each, of which one is set."""
    if not isinstance(given, StructType):
        raise clash(given, "an Avro union")
    tags = {branch.label: index for index, branch in enumerate(union.children)}
    options = [
        (
            given.fields[i].name,
            _long(tags[label]),
            _present(union.children[tags[label]], given.fields[i].type),
        )
        for label, i in places(given.fields, tags).items()
    ]
    null = _null(union)

    def write(value: dict[str, Any]) -> bytes:
        chosen = [tag + put(value[name]) for name, tag, put in options if value[name] is not None]
        if len(chosen) > 1 or not (written := chosen[0] if chosen else null):
            raise Misfit(f"a union needs one field that is not NULL, but has {len(chosen)}")
        return written

    return write


def _record(node: Node, fields: Sequence[Field]) -> Writer:
    filled = places(fields, [member.name for member in node.members])
    indexes = [filled.get(member.name, len(fields)) for member in node.members]
    names = [member.name for member in node.members]
    writers = [
        _member(member, fields[filled[member.name]].type if member.name in filled else None)
        for member in node.members
    ]

    def write(row: Row) -> bytes:
        try:
            return b"".join(map(call, writers, row))
        except Misfit:
            return b"".join(each(names, writers, row))  # Slower, but its error names the field.

    if indexes == list(range(len(fields))):
        return write
    arrange = picker(indexes)
    return lambda row: write(arrange((*row, None)))


def _member(member: Member, given: SqlType | None) -> Convert:
    with inside(member.name):
        default = (
            None if member.default is NO_DEFAULT else default_bytes(member.node, member.default)
        )
        if given is not None:
            return _value(member.node, given, default)
        constant = _null(member.node) if default is None else default
        if constant is None:
            raise Misfit("the schema requires this field, and gives it no default")
        return lambda _: constant


def default_bytes(node: Node, value: Any) -> bytes | None:
    """None for a default that does not fit its type, which registries let through."""
    try:
        return _literal(node, value)
    except (
        Misfit,
        TypeError,
        ValueError,
        AttributeError,
        LookupError,
        struct.error,
        RecursionError,
    ):
        return None


def _literal(node: Node, value: Any) -> bytes:
    match node.kind:
        case "union":
            null = _null(node) if value is None else None
            first = node.branches[0] if node.branches else node.children[0]
            return null or _long(node.children.index(first)) + _literal(first, value)
        case "record":
            return b"".join(_literal(m.node, value.get(m.name, m.default)) for m in node.members)
        case "array":
            return _blocks([_literal(node.children[0], item) for item in value])
        case "map":
            return _blocks([_key(k) + _literal(node.children[0], v) for k, v in value.items()])
        case "bytes" | "fixed":
            value = value.encode("latin-1")
        case "float" | "double":
            value = float(value)
    written: bytes = _scalar(node)(value)
    return written
