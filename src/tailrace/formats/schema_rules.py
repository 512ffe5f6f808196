"""Rules that hold between SQL types and any written schema: Avro, JSON Schema or Protobuf."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tailrace.errors import LimitExceeded, Rejected
from tailrace.formats.codec import Convert, Misfit
from tailrace.formats.registry.interface import MAX_SCHEMA_BYTES, Registry, Schema
from tailrace.formats.values import RANGES, as_text, decimal_fitter, spelling_of
from tailrace.schema import (
    BIGINT,
    BYTES,
    DOUBLE,
    INTEGER,
    STRING,
    DecimalType,
    Field,
    Primitive,
    Row,
    SqlType,
    StructType,
)

MAX_DEPTH = 64
MAX_TYPES = 20_000
MAX_REFERENCES = 200

Reader = Callable[[bytes], Row]
"""From a whole message, frame included. Raises `Misfit`."""

Writer = Callable[[Row], bytes]
"""To a message without its frame. Raises `Misfit`."""

Wanted = Callable[[str], bool]
"""Whether a record's field of this name is read. Any other is only stepped over."""

_NARROW = ("INTEGER", "DATE", "TIME")
_PLAIN = ("INTEGER", "BIGINT")


class Walk:
    """Bounds a walk through a schema, where a few named types can expand without end."""

    def __init__(self) -> None:
        self._open: list[str | None] = []
        self._visited = 0

    @contextmanager
    def into(self, name: str | None = None) -> Iterator[None]:
        self._visited += 1
        if name and name in self._open:
            raise Rejected(
                f"{name} contains itself, which no SQL type can", hint="declare the columns to read"
            )
        if len(self._open) >= MAX_DEPTH:
            raise LimitExceeded(f"a schema may nest at most {MAX_DEPTH} levels")
        if self._visited > MAX_TYPES:
            raise LimitExceeded(f"a schema may hold at most {MAX_TYPES} types")
        self._open.append(name)
        try:
            yield
        finally:
            self._open.pop()


def with_references(schema: Schema, registry: Registry) -> list[tuple[str, Schema]]:
    """Every schema that this one needs, by name, each after its own needs; then itself."""
    ordered: list[tuple[str, Schema]] = []
    seen: set[str] = set()

    def visit(name: str, current: Schema) -> None:
        if len(current.text) > MAX_SCHEMA_BYTES:
            raise LimitExceeded(f"a schema may have at most {MAX_SCHEMA_BYTES} bytes")
        for reference in current.references:
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > MAX_REFERENCES:
                raise LimitExceeded(f"a schema may refer to at most {MAX_REFERENCES} others")
            found = registry.version(reference.subject, reference.version)
            if found is None:
                raise Rejected(f"version {reference.version} of {reference.subject} does not exist")
            visit(reference.name, found.schema)
        ordered.append((name, current))

    visit("", schema)
    return ordered


def coercion(found: SqlType, wanted: SqlType) -> Convert | None:
    """What makes one scalar type of another, or None if nothing need be done."""
    match found, wanted:
        case DecimalType(), DecimalType():
            return decimal_fitter(wanted)
        case Primitive(have), Primitive(want):
            if have == want or _widens(have, want):
                return None
            if wanted == STRING and have != "BYTES":
                return as_text
    raise clash(found, wanted)


def promotion(found: SqlType, wanted: SqlType) -> Convert | None:
    """As `coercion`, for reading what an earlier version of a schema held in a narrower type."""
    if found in (INTEGER, BIGINT) and wanted == DOUBLE:
        return float
    if (found, wanted) == (STRING, BYTES):
        return str.encode
    return _text if (found, wanted) == (BYTES, STRING) else coercion(found, wanted)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Misfit("the text is not UTF-8") from None


def one_type(branches: Sequence[SqlType]) -> SqlType:
    """What holds any branch of a union: all the fields of its records, or else text."""
    if len(set(branches)) == 1:
        return branches[0]
    structs = [branch for branch in branches if isinstance(branch, StructType)]
    if not structs or len(structs) < len(branches):
        return BIGINT if set(branches) == {INTEGER, BIGINT} else STRING
    types: dict[str, list[SqlType]] = {}
    for field in (field for struct in structs for field in struct.fields):
        types.setdefault(field.name, []).append(field.type)
    return StructType(tuple(Field(name, one_type(each)) for name, each in types.items()))


def clash(found: object, wanted: object) -> Misfit:
    return Misfit(f"{found} cannot be converted to {wanted}")


def then(first: Convert | None, second: Convert | None) -> Convert | None:
    if first and second:
        return lambda value: second(first(value))
    return first or second


def unchanged(value: Any) -> Any:
    return value


def places(fields: Sequence[Field], offered: Collection[str]) -> dict[str, int]:
    """For writing: the index of the column that fills each of a schema's fields."""
    filled: dict[str, int] = {}
    for index, field in enumerate(fields):
        name = spelling_of(field.name, offered)
        if name is None or name in filled:
            raise Misfit("the schema has no such field").inside(field.name)
        filled[name] = index
    return filled


@contextmanager
def inside(name: str) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise misfit.inside(name) from None


def _widens(have: str, want: str) -> bool:
    """A number may become a time and a time a number, but days never become milliseconds."""
    numbers = have in RANGES and want in RANGES and (have in _PLAIN or want in _PLAIN)
    return numbers and (have in _NARROW or want not in _NARROW)
