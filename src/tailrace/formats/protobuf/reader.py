"""Reads Protobuf messages into rows, or into records as they were written."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tailrace.formats.codec import Convert, Misfit, Side, each
from tailrace.formats.flat import accelerated
from tailrace.formats.protobuf import known
from tailrace.formats.protobuf.schema import (
    Indexes,
    ProtoFile,
    flat_steps,
    is_entry,
    is_null_flag,
    is_wrapper,
    null_flag,
    oneofs,
    scalar_type,
)
from tailrace.formats.registry.frames import FRAME_SIZE
from tailrace.formats.schema_rules import (
    Reader,
    Wanted,
    clash,
    coercion,
    promotion,
    then,
    unchanged,
)
from tailrace.formats.values import (
    RANGES,
    TIME_UNITS,
    Symbol,
    decimal_from_bytes,
    integer_fitter,
    misfit,
    refuse,
    spelling_of,
)
from tailrace.schema import STRING, ArrayType, Field, MapType, Primitive, Row, SqlType, StructType

_FIRST_START = FRAME_SIZE + 1


def reader(file: ProtoFile, side: Side, columns: Sequence[int]) -> Reader:
    """Reads a framed message into a row of some columns."""
    read = _framed(file, lambda message: to_row(file, message, side.fields, columns))
    # After the frame, a zero selects the file's first message.
    return with_native(read, file, side.fields, columns, bytes(FRAME_SIZE) + b"\xff")


def with_native(
    read: Reader, file: ProtoFile, fields: Sequence[Field], columns: Sequence[int], prefix: bytes
) -> Reader:
    """For the file's first message. `prefix` is that of `accelerated`."""
    message = file.find(None)[1]
    if (steps := flat_steps(file, message)) is None or len(set(columns)) < len(columns):
        return read
    names = [spelling_of(field.name, steps) for field in fields]
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        if name is None:
            continue
        if names.count(name) > 1:
            return read
        convert = _converter(file, message.fields_by_name[name], field.type)
        place = columns.index(index) if index in columns else -1
        steps[name] = steps[name]._replace(place=place, convert=convert)
    try:
        blank = read(bytes(len(prefix)))
    except Misfit:
        return read
    return accelerated("read_protobuf", list(steps.values()), read, blank, prefix)


def record_reader(file: ProtoFile, wanted: Wanted) -> Callable[[bytes], Any]:
    """Reads a framed message as it was written."""
    return _framed(file, lambda message: partial(as_written, wanted=wanted))


def _framed(file: ProtoFile, converter: Callable[[Any], Convert]) -> Callable[[bytes], Any]:
    """A framed record says which of the file's messages it holds."""
    readers: dict[Indexes, Callable[[bytes], Any]] = {}
    first = file.find(None)[1]
    parse, convert = GetMessageClass(first).FromString, converter(first)

    def read(data: bytes) -> Any:
        try:
            # Nearly every record holds the first message, and saves a call here.
            if data[FRAME_SIZE] == 0:
                return convert(parse(data[_FIRST_START:]))
        except (DecodeError, IndexError):
            pass
        indexes, start = split_indexes(data)
        if indexes not in readers:
            if (message := file.messages.get(indexes)) is None:
                raise Misfit(f"its schema has no message at {list(indexes)}")
            readers[indexes] = unframed(message, converter(message))
        return readers[indexes](data[start:])

    return read


def unframed(message: Any, convert: Convert) -> Callable[[bytes], Any]:
    """Parses the bytes of a message with this descriptor, and converts it."""
    parse = GetMessageClass(message).FromString

    def read(data: bytes) -> Any:
        try:
            return convert(parse(data))
        except DecodeError:
            raise Misfit(f"it is not a valid {message.name} message") from None

    return read


def length_delimited(data: bytes) -> Iterator[bytes]:
    if not data:
        raise Misfit("the message is empty")
    at = 0
    while at < len(data):
        length = 0
        for shift, byte in enumerate(data[at : at + 5]):
            length |= (byte & 127) << 7 * shift
            at += 1
            if byte < 128:
                break
        if byte >= 128 or at + length > len(data):
            raise Misfit(
                "the message is shorter than the length before a record says; "
                "for records with no length before them, use ProtobufSingle"
            )
        yield data[at : at + length]
        at += length


def split_indexes(data: bytes, start: int = FRAME_SIZE) -> tuple[Indexes, int]:
    """Which message a framed record holds, and where it starts."""
    numbers: list[int] = []
    number = shift = 0
    for at, byte in enumerate(data[start : start + 256], start + 1):
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]) or (0,), at
    raise Misfit("it does not say which message it holds")


def as_written(message: Any, wanted: Wanted | None = None) -> dict[str, Any]:
    """A parsed message's fields, in its own types. An unset one that has no default is left out."""
    record: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        if (wanted and not wanted(field.name)) or is_null_flag(field):
            continue
        value, nested = getattr(message, field.name), field.message_type
        try:
            if nested and nested.GetOptions().map_entry:
                item = nested.fields[1]
                record[field.name] = {key: _written(item, value[key]) for key in _keys(value)}
            elif field.is_repeated:
                if not value and (flag := null_flag(field)) and getattr(message, flag):
                    continue
                record[field.name] = [_written(field, item) for item in value]
            elif not field.has_presence or field.has_default_value or message.HasField(field.name):
                record[field.name] = _written(field, value)
        except Misfit as error:
            raise error.inside(field.name) from None
    return record


def _written(field: Any, value: Any) -> Any:
    if field.enum_type and (declared := field.enum_type.values_by_number.get(value)):
        symbol = Symbol(value)
        symbol.name = declared.name
        return symbol
    if (nested := field.message_type) is None:
        return value
    if is_wrapper(nested):
        return value.value
    if nested.full_name == "google.protobuf.Timestamp":
        return value.seconds + Decimal(value.nanos).scaleb(-9)
    if nested.full_name == known.DECIMAL:
        return decimal_from_bytes(value.value, value.scale)
    if nested.full_name == "google.type.Date":
        return f"{value.year:04}-{value.month:02}-{value.day:02}"
    return as_written(value)


def _keys(pairs: Any) -> list[Any]:
    """A map's keys, sorted, since its own order changes from run to run."""
    try:
        return sorted(pairs)
    except TypeError:
        # proto2 hands over bytes where the text is not UTF-8.
        raise Misfit("a key of the map is not UTF-8") from None


def to_row(
    file: ProtoFile, message: Any, fields: Sequence[Field], columns: Sequence[int]
) -> Callable[[Any], Row]:
    """Converts a parsed message. A column that is not chosen is converted too, if that can fail."""
    members = dict(message.fields_by_name)
    names = [*members, *oneofs(message)]

    def may_fail(field: Field) -> bool:
        name = spelling_of(field.name, names)
        return bool(name and (name not in members or _converter(file, members[name], field.type)))

    checked = [field for at, field in enumerate(fields) if at not in columns and may_fail(field)]
    convert = _row(file, message, [*(fields[at] for at in columns), *checked])
    return (lambda value: convert(value)[: len(columns)]) if checked else convert


def _row(file: ProtoFile, message: Any, fields: Sequence[Field]) -> Callable[[Any], Row]:
    """A member of a oneof may be read by its own name, as well as through the oneof's STRUCT."""
    members, groups = dict(message.fields_by_name), oneofs(message)
    getters: list[Convert] = []
    plain: list[str] = []
    unconverted: list[str] = []
    for field in fields:
        name = spelling_of(field.name, [*members, *groups]) or ""
        if name in members:
            getter = _getter(file, members[name], field.type)
            plain += [name] if getter is None else []
            unconverted += [name] if _is_unconverted(file, members[name], field.type) else []
            getters.append(getter or attrgetter(name))
        else:
            getters.append(_oneof(file, groups[name], field.type) if name else lambda _: None)
    if len(plain) == len(fields) > 1:
        return attrgetter(*plain)
    names = [field.name for field in fields]
    if len(unconverted) == len(fields) > 1:
        # An unset field reads as zero or empty, so only then need its presence be asked.
        get = attrgetter(*unconverted)
        return lambda value: row if all(row := get(value)) else each(names, getters, repeat(value))
    return lambda value: each(names, getters, repeat(value))


def _is_unconverted(file: ProtoFile, field: Any, wanted: SqlType) -> bool:
    scalar = not (field.is_repeated or field.message_type)
    return scalar and _converter(file, field, wanted) is None


def _oneof(file: ProtoFile, oneof: Any, wanted: SqlType) -> Convert:
    if not isinstance(wanted, StructType):
        return refuse(clash("a oneof", wanted).reason)
    convert, name = _struct(file, oneof.containing_type, wanted), oneof.name
    return lambda message: convert(message) if message.WhichOneof(name) else None


def _getter(file: ProtoFile, field: Any, wanted: SqlType) -> Convert | None:
    """Takes a field from its message. None if the attribute is already the value."""
    name, convert = field.name, _converter(file, field, wanted)
    get = then(attrgetter(name), convert) or unchanged
    if field.has_presence and not field.has_default_value:
        return lambda message: get(message) if message.HasField(name) else None
    if flag := null_flag(field):
        return lambda message: None if getattr(message, flag) else get(message)
    return convert and get


def _converter(file: ProtoFile, field: Any, wanted: SqlType) -> Convert | None:
    try:
        return (_repeated if field.is_repeated else _single)(file, field, wanted)
    except Misfit as mismatch:
        return refuse(mismatch.reason)


def _repeated(file: ProtoFile, field: Any, wanted: SqlType) -> Convert:
    entry = field.message_type
    if isinstance(wanted, MapType) and is_entry(entry):
        if not entry.GetOptions().map_entry:
            pair = _row(file, entry, (Field("key", STRING), Field("value", wanted.value)))
            return lambda entries: dict(map(pair, entries))
        key = _single(file, entry.fields[0], STRING) or unchanged
        value = _single(file, entry.fields[1], wanted.value) or unchanged
        return lambda pairs: {key(name): value(pairs[name]) for name in _keys(pairs)}
    if not isinstance(wanted, ArrayType) or (entry and entry.GetOptions().map_entry):
        raise clash("a map" if is_entry(entry) else "a repeated field", wanted)
    convert = _single(file, field, wanted.item)
    return (lambda items: list(map(convert, items))) if convert else list


def _single(file: ProtoFile, field: Any, wanted: SqlType) -> Convert | None:
    message = field.message_type
    if message is None:
        convert = then(_scalar(file, field), promotion(scalar_type(field), wanted))
        if isinstance(wanted, Primitive) and wanted.name in TIME_UNITS:
            return then(convert, integer_fitter(wanted))
        return convert
    if isinstance(wanted, StructType):
        return _struct(file, message, wanted)
    if is_wrapper(message):
        return then(attrgetter("value"), _single(file, message.fields[0], wanted))
    if special := file.known(field):
        return then(special.read, coercion(special.type, wanted))
    raise clash(f"the message {message.name}", wanted)


def _struct(file: ProtoFile, message: Any, wanted: StructType) -> Convert:
    names = [field.name for field in wanted.fields]
    convert = _row(file, message, wanted.fields)
    return lambda value: dict(zip(names, convert(value), strict=True))


def _scalar(file: ProtoFile, field: Any) -> Convert | None:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(list(field.enum_type.values))}
        unknown = f"UNKNOWN_ENUM_VALUE_{field.enum_type.name}_"
        return lambda number: names.get(number) or f"{unknown}{number}"
    if field.cpp_type == FieldDescriptor.CPPTYPE_UINT64:
        return partial(_checked, lambda number: number in RANGES["BIGINT"], "BIGINT")
    if field.type == FieldDescriptor.TYPE_STRING and field.file.name not in file.proto3:
        # proto2 hands over bytes where the text is not UTF-8.
        return partial(_checked, lambda text: isinstance(text, str), "STRING")
    return None


def _checked(fits: Callable[[Any], bool], wanted: str, value: Any) -> Any:
    if not fits(value):
        raise misfit(value, wanted)
    return value
