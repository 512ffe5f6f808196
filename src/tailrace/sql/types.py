"""Turns a type as written into an SqlType."""

from collections.abc import Mapping

from tailrace.errors import LimitExceeded, NotFound, did_you_mean
from tailrace.schema import ArrayType, DecimalType, Field, MapType, Primitive, SqlType, StructType
from tailrace.sql import tree
from tailrace.sql.limits import MAX_NESTING, MAX_TYPE_PARTS


def resolve(written: tree.Type, named: Mapping[str, SqlType]) -> SqlType:
    """The type, with each name from CREATE TYPE replaced by what it stands for."""
    resolved = _resolve(written, named)
    if isinstance(written, tree.Node):
        _check_size(resolved, written)
    return resolved


def _resolve(written: tree.Type, named: Mapping[str, SqlType]) -> SqlType:
    match written:
        case Primitive() | DecimalType():
            return written
        case tree.ArrayOf(item):
            return ArrayType(_resolve(item, named))
        case tree.MapOf(key, value):
            return MapType(_resolve(key, named), _resolve(value, named))
        case tree.StructOf(fields):
            return StructType(tuple(Field(name, _resolve(of, named)) for name, of in fields))
        case tree.NamedType(name):
            if name in named:
                return named[name]
            known = [*named, *BUILT_IN_NAMES]
            raise NotFound(
                f"there is no type {name}",
                hint=did_you_mean(name, known),
                position=written.position,
            )


def _check_size(resolved: SqlType, written: tree.Node) -> None:
    # Named types can be stacked, so short text can stand for a huge type.
    pending = [(resolved, 1)]
    for _ in range(MAX_TYPE_PARTS):
        current, depth = pending.pop()
        if depth > MAX_NESTING:
            break
        pending += [(part, depth + 1) for part in _parts(current)]
        if not pending:
            return
    raise LimitExceeded(
        f"a type may have at most {MAX_TYPE_PARTS} parts, nested at most {MAX_NESTING} deep",
        position=written.position,
    )


def _parts(of: SqlType) -> list[SqlType]:
    match of:
        case ArrayType(item):
            return [item]
        case MapType(key, value):
            return [key, value]
        case StructType(fields):
            return [field.type for field in fields]
    return []


PRIMITIVES = {
    "BOOLEAN": Primitive("BOOLEAN"),
    "INT": Primitive("INTEGER"),
    "INTEGER": Primitive("INTEGER"),
    "BIGINT": Primitive("BIGINT"),
    "DOUBLE": Primitive("DOUBLE"),
    "STRING": Primitive("STRING"),
    "VARCHAR": Primitive("STRING"),
    "BYTES": Primitive("BYTES"),
    "DATE": Primitive("DATE"),
    "TIME": Primitive("TIME"),
    "TIMESTAMP": Primitive("TIMESTAMP"),
}
BUILT_IN_NAMES = (*PRIMITIVES, "DECIMAL", "ARRAY", "MAP", "STRUCT")
