"""Writes rows as JSON that a registered schema accepts: its names, its defaults, its nulls."""

from typing import Any

from tailrace.formats.codec import Convert, Misfit, Side, each
from tailrace.formats.json.schema import Shape
from tailrace.formats.json.text import dumps, with_finite_numbers
from tailrace.formats.schema_rules import Writer, coercion, inside, places, unchanged
from tailrace.schema import ArrayType, MapType, SqlType, StructType

_OMIT = object()


def writer(root: Shape, side: Side) -> Writer:
    """Raises `Misfit` if the schema cannot hold the columns."""
    shape = _value(root, side.type)
    names = [field.name for field in side.fields]
    if side.bare:
        return lambda row: dumps(with_finite_numbers(shape(row[0])))
    return lambda row: dumps(with_finite_numbers(shape(dict(zip(names, row, strict=True)))))


def _value(shape: Shape, given: SqlType, *, may_omit: bool = False) -> Convert:
    present = _present(shape, given)
    return lambda value: _null(shape, may_omit) if value is None else present(value)


def _null(shape: Shape, may_omit: bool) -> Any:
    if shape.nullable:
        return None
    if shape.default is not None:
        return shape.default
    if may_omit and not shape.required:
        return _OMIT
    raise Misfit("the schema does not allow NULL")


def _present(shape: Shape, given: SqlType) -> Convert:
    match shape.type, given:
        case StructType(), StructType():
            return _branch(shape, given) if shape.is_union else _object(shape, given)
        case ArrayType(), ArrayType(item):
            convert = _value(shape.parts[""], item)
            return lambda items: list(map(convert, items))
        case MapType(), MapType(_, value):
            convert = _value(shape.parts[""], value)
            if shape.as_entries:
                return lambda pairs: [{"key": k, "value": convert(v)} for k, v in pairs.items()]
            return lambda pairs: {key: convert(item) for key, item in pairs.items()}
    return coercion(given, shape.type) or unchanged


def _object(shape: Shape, given: StructType) -> Convert:
    filled = places(given.fields, shape.parts)
    converters, constants = [], {}
    for name, part in shape.parts.items():
        with inside(name):
            if name not in filled:
                constants[name] = _null(part, True) if part.default is None else part.default
    for name, index in filled.items():
        with inside(name):
            converters.append(_value(shape.parts[name], given.fields[index].type, may_omit=True))

    def convert(value: dict[str, Any]) -> dict[str, Any]:
        written = dict(zip(filled, each(filled, converters, value.values()), strict=True))
        return {name: item for name, item in (written | constants).items() if item is not _OMIT}

    return convert


def _branch(shape: Shape, given: StructType) -> Convert:
    filled = places(given.fields, shape.parts)
    converters = [_present(shape.parts[name], given.fields[i].type) for name, i in filled.items()]

    def convert(value: dict[str, Any]) -> Any:
        pairs = zip(converters, value.values(), strict=True)
        chosen = [write(item) for write, item in pairs if item is not None]
        if len(chosen) > 1:
            raise Misfit(f"a union needs one field that is not NULL, but has {len(chosen)}")
        return chosen[0] if chosen else _null(shape, False)

    return convert
