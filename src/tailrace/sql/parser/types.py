"""Parses types."""

from tailrace.errors import Position, Rejected
from tailrace.schema import DecimalType
from tailrace.sql import tree
from tailrace.sql.limits import MAX_DECIMAL_PRECISION
from tailrace.sql.parser.cursor import Cursor, check_depth
from tailrace.sql.parser.literals import whole_number
from tailrace.sql.types import PRIMITIVES


def written_type(cursor: Cursor) -> tree.Type:
    """`INT ARRAY` is another way to write `ARRAY<INT>`."""
    start = cursor.token.position
    written = _plain(cursor)
    if not cursor.accept("ARRAY"):
        return written
    array = tree.ArrayOf(written, position=cursor.since(start))
    while cursor.accept("ARRAY"):
        array = tree.ArrayOf(array, position=cursor.since(start))
    check_depth(array)
    return array


def _plain(cursor: Cursor) -> tree.Type:
    start = cursor.token.position
    if cursor.token.kind != "word" or cursor.token.value not in _WITH_PARAMETERS:
        return _simple(cursor)
    rule = _WITH_PARAMETERS[cursor.advance().value]
    with cursor.nested():
        return rule(cursor, start)


def _simple(cursor: Cursor) -> tree.Type:
    start = cursor.token.position
    if not cursor.at_name():
        raise cursor.unexpected("a type")
    name = cursor.name()
    if name not in PRIMITIVES:
        return tree.NamedType(name, position=start)
    # ksqlDB prints VARCHAR(STRING), and ignores sizes such as those of INT(11) and TIMESTAMP(3).
    if cursor.accept("("):
        cursor.separated(lambda each: each.accept("STRING") or whole_number(each))
        cursor.expect(")")
    return PRIMITIVES[name]


def _decimal(cursor: Cursor, start: Position) -> tree.Type:
    if not cursor.accept("("):
        raise cursor.unexpected("a precision and a scale", "write, for example, DECIMAL(10, 2)")
    precision = whole_number(cursor)
    cursor.expect(",")
    scale = whole_number(cursor)
    cursor.expect(")")
    at = cursor.since(start)
    if not 1 <= precision <= MAX_DECIMAL_PRECISION:
        raise Rejected(f"a DECIMAL's precision is from 1 to {MAX_DECIMAL_PRECISION}", position=at)
    if scale > precision:
        raise Rejected("a DECIMAL's scale cannot be more than its precision", position=at)
    return DecimalType(precision, scale)


def _array(cursor: Cursor, start: Position) -> tree.Type:
    cursor.expect("<")
    item = written_type(cursor)
    cursor.expect(">")
    return tree.ArrayOf(item, position=cursor.since(start))


def _map(cursor: Cursor, start: Position) -> tree.Type:
    cursor.expect("<")
    key = written_type(cursor)
    cursor.expect(",")
    value = written_type(cursor)
    cursor.expect(">")
    return tree.MapOf(key, value, position=cursor.since(start))


def _struct(cursor: Cursor, start: Position) -> tree.Type:
    seen: set[str] = set()

    def field(cursor: Cursor) -> tuple[str, tree.Type]:
        return new_field_name(cursor, seen), written_type(cursor)

    if cursor.accept("<>"):
        return tree.StructOf((), position=cursor.since(start))
    cursor.expect("<")
    return tree.StructOf(cursor.until(">", field), position=cursor.since(start))


def new_field_name(cursor: Cursor, seen: set[str]) -> str:
    position = cursor.token.position
    name = cursor.any_name("a field's name")
    if name in seen:
        raise Rejected(f"the STRUCT has two fields named {name}", position=position)
    seen.add(name)
    return name


_WITH_PARAMETERS = {"DECIMAL": _decimal, "ARRAY": _array, "MAP": _map, "STRUCT": _struct}
