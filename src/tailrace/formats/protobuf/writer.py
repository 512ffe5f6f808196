"""Writes rows as Protobuf, with our own schema or with one that a user registered."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.message import EncodeError
from google.protobuf.message_factory import GetMessageClass

from tailrace.formats.codec import Convert, Misfit, Side
from tailrace.formats.flat import accelerated
from tailrace.formats.protobuf.schema import (
    Indexes,
    ProtoFile,
    flat_steps,
    is_entry,
    is_wrapper,
    null_flag,
    oneofs,
    scalar_type,
)
from tailrace.formats.schema_rules import Writer, clash, coercion, inside, places, then, unchanged
from tailrace.formats.values import text_parser
from tailrace.schema import ArrayType, Field, MapType, Primitive, Row, SqlType, StructType

Arguments = Callable[[Row], dict[str, Any]]
"""From values to the keyword arguments of a message's class, where None leaves a field unset."""


def writer(file: ProtoFile, side: Side) -> Writer:
    """Raises `Misfit` if the schema cannot hold the columns."""
    indexes, message = file.find(side.format.schema_full_name)
    return message_writer(file, message, side.fields, _index_bytes(indexes))


def message_writer(
    file: ProtoFile, message: Any, fields: Sequence[Field], prefix: bytes = b""
) -> Writer:
    names, converters = _plan(file, message, fields)
    build = _builder(message, names, _arguments(file, message, fields) if converters else None)

    def write(row: Row) -> bytes:
        try:
            data: bytes = build(row).SerializeToString()
        except (ValueError, TypeError, EncodeError) as error:
            raise Misfit(str(error)) from None
        return prefix + data

    steps = flat_steps(file, message)
    if converters or steps is None or any(message.fields_by_name[n].enum_type for n in names):
        return write
    filled = [step._replace(place=names.index(n)) for n, step in steps.items() if n in names]
    return accelerated("write_protobuf", filled, write, prefix=prefix)


def _builder(message: Any, names: list[str], arguments: Arguments | None) -> Callable[[Row], Any]:
    new = GetMessageClass(message)
    if arguments:
        return lambda row: new(**arguments(row))

    def assign(row: Row) -> Any:
        """For plain scalars, this is quicker than keyword arguments."""
        built = new()
        for name, value in zip(names, row):  # noqa: B905 (a keyword would slow the call)
            if value is not None:
                setattr(built, name, value)
        return built

    return assign


def _index_bytes(indexes: Indexes) -> bytes:
    data = bytearray()
    for number in (0,) if indexes == (0,) else (len(indexes), *indexes):
        rest = number << 1
        while rest > 127:
            data.append(rest & 127 | 128)
            rest >>= 7
        data.append(rest)
    return bytes(data)


def _plan(
    file: ProtoFile, message: Any, fields: Sequence[Field]
) -> tuple[list[str], list[tuple[str, Convert, bool]]]:
    """Each column's field; and for those that need it, a converter and whether it is a oneof."""
    members, groups = dict(message.fields_by_name), oneofs(message)
    filled = places(fields, [*members, *groups])
    names = list(filled)
    converters = []
    for name, field in zip(names, fields, strict=True):
        with inside(field.name):
            if name in members:
                convert = (_repeated if members[name].is_repeated else _single)(
                    file, members[name], field.type
                )
            else:
                convert = _oneof(file, message, field.type)
        converters += [(name, convert, name not in members)] if convert else []
    return names, converters


def _arguments(file: ProtoFile, message: Any, fields: Sequence[Field]) -> Arguments:
    names, converters = _plan(file, message, fields)
    flags = [(f.name, flag) for f in message.fields if f.name in names and (flag := null_flag(f))]

    def arguments(row: Row) -> dict[str, Any]:
        given = dict(zip(names, row, strict=False))
        for name, flag in flags:
            given[flag] = given[name] is None
        for name, convert, is_oneof in converters:
            value = given.pop(name)
            try:
                if value is not None:
                    given.update(convert(value) if is_oneof else {name: convert(value)})
            except Misfit as misfit:
                raise misfit.inside(name) from None
        return given

    return arguments


def _oneof(file: ProtoFile, message: Any, given: SqlType) -> Convert:
    convert = _struct(file, message, given)

    def choose(value: dict[str, Any]) -> Any:
        if (count := sum(item is not None for item in value.values())) > 1:
            raise Misfit(f"a oneof needs one field that is not NULL, but has {count}")
        return convert(value)

    return choose


def _struct(file: ProtoFile, message: Any, given: SqlType) -> Convert:
    if not isinstance(given, StructType):
        raise clash(given, f"the message {message.name}")
    arguments = _arguments(file, message, given.fields)
    return lambda value: arguments(tuple(value.values()))


def _repeated(file: ProtoFile, field: Any, given: SqlType) -> Convert:
    entry = field.message_type
    if isinstance(given, MapType) and is_entry(entry):
        if not entry.GetOptions().map_entry:
            pair = _arguments(file, entry, (Field("key", given.key), Field("value", given.value)))
            return lambda pairs: list(map(pair, pairs.items()))
        key_type = scalar_type(entry.fields[0])
        assert isinstance(key_type, Primitive)
        key = _present(text_parser(key_type))
        value = _present(_single(file, entry.fields[1], given.value) or unchanged)
        return lambda pairs: {key(name): value(item) for name, item in pairs.items()}
    if not isinstance(given, ArrayType):
        raise clash(given, "a repeated field")
    convert = _present(_single(file, field, given.item) or unchanged)
    return lambda items: list(map(convert, items))


def _present(convert: Convert) -> Convert:
    def checked(value: Any) -> Any:
        if value is None:
            raise Misfit("Protobuf cannot hold a NULL in a repeated field or a map")
        return convert(value)

    return checked


def _single(file: ProtoFile, field: Any, given: SqlType) -> Convert | None:
    message = field.message_type
    if message is None:
        return coercion(given, scalar_type(field))
    if not isinstance(given, StructType):
        if is_wrapper(message):
            return then(_single(file, message.fields[0], given), lambda value: {"value": value})
        if special := file.known(field):
            return then(coercion(given, special.type), special.write)
    return _struct(file, message, given)
