"""The quick way to read JSON: a typed decoder for the field names that a topic really uses.

The decoder refuses any name that it has not been told of. So a field in a new spelling is never
read as NULL: its record goes to the lenient decoder, and teaches the layout.
"""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec.structs import astuple

from tailrace.formats.codec import Convert, across, picker
from tailrace.formats.json.lenient import is_union
from tailrace.formats.values import (
    RANGES,
    TIME_UNITS,
    decimal_fitter,
    or_null,
    spelling_of,
    text_parser,
    types_within,
)
from tailrace.schema import (
    ArrayType,
    DecimalType,
    MapType,
    Primitive,
    Row,
    SqlType,
    StructType,
)

ReadMany = Callable[[Iterator[bytes]], Iterator[Row]]

_MAX_IGNORED = 500
_MAX_NAME = 200
_PLAIN: dict[str, Any] = {"BOOLEAN": bool, "DOUBLE": float, "STRING": str, "BYTES": bytes}


class Layout:
    """How the objects of one type have been spelled so far, and what else they held."""

    def __init__(self, wanted: SqlType) -> None:
        self._type = wanted
        self._fields = wanted.fields if isinstance(wanted, StructType) else ()
        self._names = {field.name for field in self._fields}
        self._spellings = [field.name for field in self._fields]
        self._ignored: set[str] = set()
        self._is_text = False
        """Whether a date or a time has come as text."""
        match wanted:
            case ArrayType(inner) | MapType(_, inner):
                self._inner = [Layout(inner)]
            case _:
                self._inner = [Layout(field.type) for field in self._fields]

    def learn(self, value: Any) -> bool:
        """Takes in a value that fits the type. Tells whether the layout changed."""
        match self._type, value:
            case ArrayType(), list():
                return sum(map(self._inner[0].learn, value)) > 0
            case MapType(), dict():
                return sum(map(self._inner[0].learn, value.values())) > 0
            case StructType(), dict():
                return self._learn_fields(value) | self._learn_ignored(value)
            case Primitive(name), str() if name in TIME_UNITS and not self._is_text:
                self._is_text = True
                return True
        return False

    def _learn_fields(self, value: dict[str, Any]) -> bool:
        changed = False
        for index, field in enumerate(self._fields):
            spelling = spelling_of(field.name, value)
            if spelling is not None:
                changed |= self._inner[index].learn(value[spelling])
                changed |= spelling != self._spellings[index]
                self._spellings[index] = spelling
        return changed

    def _learn_ignored(self, value: dict[str, Any]) -> bool:
        new = {
            key
            for key in value.keys() - self._ignored - self._names
            if key.upper() not in self._names and len(key) <= _MAX_NAME and is_plain_name(key)
        }
        if len(self._ignored) + len(new) > _MAX_IGNORED:
            return False
        self._ignored |= new
        return bool(new)

    def value_reader(self) -> ReadMany:
        """Reads messages that are one bare value."""
        annotation, finish = self._compile()
        decode = msgspec.json.Decoder(annotation).decode
        if finish:
            return lambda messages: zip(map(finish, map(decode, messages)))
        return lambda messages: zip(map(decode, messages))

    def row_reader(self, columns: Sequence[int]) -> ReadMany:
        """Reads messages that are objects, into rows of the given columns."""
        struct, finishers = self._compile_struct()
        decode = msgspec.json.Decoder(struct).decode
        checked = [i for i, inner in enumerate(self._inner) if inner._may_not_finish()]
        needed = [*columns, *(index for index in checked if index not in columns)]
        if len(needed) > 1 and not any(finishers[index] for index in needed):
            whole = needed == list(range(len(struct.__struct_fields__)))
            to_row: Convert = astuple if whole else attrgetter(*map(_slot, needed))
            return lambda messages: map(to_row, map(decode, messages))
        getters = [_getter(index, finishers[index]) for index in needed]
        if len(needed) == len(columns):
            return lambda messages: across(getters, map(decode, messages))
        pick = picker(range(len(columns)))
        return lambda messages: map(pick, across(getters, map(decode, messages)))

    def _may_not_finish(self) -> bool:
        """Such a value is only known to fit once it is finished, so even an unwanted one is."""
        own = self._is_text or isinstance(self._type, DecimalType)
        return own or any(inner._may_not_finish() for inner in self._inner)

    def _compile(self) -> tuple[Any, Convert | None]:
        """The type for msgspec to decode, and what then turns its result into the SQL value."""
        match self._type:
            case DecimalType():
                return Decimal, decimal_fitter(self._type)
            case ArrayType():
                item, finish = self._inner[0]._compile_nullable()
                return _generic(list, item), finish and partial(_finish_items, finish)
            case MapType():
                item, finish = self._inner[0]._compile_nullable()
                return _generic(dict, str, item), finish and partial(_finish_values, finish)
            case StructType(fields):
                struct, finishers = self._compile_struct()
                getters = [(f.name, _getter(i, finishers[i])) for i, f in enumerate(fields)]
                return struct, lambda value: {name: get(value) for name, get in getters}
        if self._is_text:
            parse = text_parser(self._type)
            return str | int, lambda value: parse(str(value))
        if allowed := RANGES.get(self._type.name):
            return Annotated[int, msgspec.Meta(ge=allowed[0], le=allowed[-1])], None
        return _PLAIN[self._type.name], None

    def _compile_nullable(self) -> tuple[Any, Convert | None]:
        annotation, finish = self._compile()
        return annotation | None, finish and or_null(finish)

    def _compile_struct(self) -> tuple[type[msgspec.Struct], list[Convert | None]]:
        compiled = [inner._compile_nullable() for inner in self._inner]
        annotations = [annotation for annotation, _ in compiled] + [Any] * len(self._ignored)
        struct = struct_of([*self._spellings, *sorted(self._ignored)], annotations)
        return struct, [finish for _, finish in compiled]


def has_layout(wanted: SqlType) -> bool:
    """False where a typed decoder would not give what the lenient one does."""
    for inner in types_within(wanted):
        if isinstance(inner, StructType):
            names = [field.name for field in inner.fields]
            distinct = len({name.upper() for name in names}) == len(names)
            if is_union(inner) or not distinct or not all(map(is_plain_name, names)):
                return False
    return True


def is_plain_name(name: str) -> bool:
    """Whether JSON writes the name without escapes, as msgspec requires of a struct's fields."""
    return name.isprintable() and '"' not in name and "\\" not in name


def struct_of(names: Sequence[str], annotations: Sequence[Any]) -> type[msgspec.Struct]:
    return msgspec.defstruct(
        "Record",
        [(_slot(index), annotation, None) for index, annotation in enumerate(annotations)],
        rename={_slot(index): name for index, name in enumerate(names)},
        forbid_unknown_fields=True,
        gc=False,
    )


def _slot(index: int) -> str:
    return f"f{index}"


def _generic(container: Any, *arguments: Any) -> Any:
    return container[arguments]


def _finish_items(finish: Convert, items: list[Any]) -> list[Any]:
    return list(map(finish, items))


def _finish_values(finish: Convert, pairs: dict[str, Any]) -> dict[str, Any]:
    return {key: finish(value) for key, value in pairs.items()}


def _getter(index: int, finish: Convert | None) -> Convert:
    get = attrgetter(_slot(index))
    return get if finish is None else lambda struct: finish(get(struct))
