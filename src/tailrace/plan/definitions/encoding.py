"""Decides how a source's records are written: their formats, and where their time comes from."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from tailrace import formats
from tailrace.errors import Rejected
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.plan.catalog import nearest_name
from tailrace.plan.context import Context
from tailrace.plan.definitions.options import Options
from tailrace.plan.outcome import NewSchema
from tailrace.schema import (
    BIGINT,
    STRING,
    TIMESTAMP,
    Column,
    Format,
    KeyWindow,
    Source,
    TimestampColumn,
)
from tailrace.sql.parser import parse_name

SideName = Literal["KEY", "VALUE"]

_AVRO_NAMESPACE = "io.confluent.ksql.avro_schemas"
_DELIMITER_NAMES = {"\t": "TAB", " ": "SPACE"}


def format_of(
    options: Options, context: Context, side: SideName, columns: int, like: Format | None = None
) -> Format:
    """What WITH leaves out is taken from `like`, or else from the settings."""
    default = like.name if like else context.text(f"ksql.persistence.default.format.{side.lower()}")
    name = options.either(f"{side}_FORMAT", "FORMAT")
    if name is None and not default:
        raise Rejected(
            f"the statement names no {side}_FORMAT", hint=f"add {side}_FORMAT='JSON' to WITH"
        )
    with options.blaming(f"{side}_FORMAT", "FORMAT"):
        name = formats.features(default if name is None else name).name
    delimiter = options.text(f"{side}_DELIMITER")
    schema_id = options.number(f"{side}_SCHEMA_ID", 0)
    full_name = options.either(f"{side}_SCHEMA_FULL_NAME", f"{side}_AVRO_SCHEMA_FULL_NAME")
    if like and like.name == name:
        if delimiter is None and like.delimiter:
            delimiter = _DELIMITER_NAMES.get(like.delimiter, like.delimiter)
        if full_name is None and schema_id is None and (side, name) != ("KEY", "AVRO"):
            full_name = like.schema_full_name
    return formats.make_format(
        name,
        is_key=side == "KEY",
        column_count=columns,
        wrap=None if side == "KEY" else options.flag("WRAP_SINGLE_VALUE"),
        default_wrap=context.flag("ksql.persistence.wrap.single.values"),
        delimiter=delimiter,
        schema_id=schema_id,
        schema_full_name=full_name,
        nullable_representation=options.text(f"{side}_PROTOBUF_NULLABLE_REPRESENTATION"),
        subject_strategy=options.text(f"{side}_SUBJECT_NAME_STRATEGY"),
    )


def named_after(source_name: str, key_format: Format) -> Format:
    """Names an Avro key's record as ksqlDB does, so that it fits a subject that ksqlDB wrote."""
    if key_format.name != "AVRO" or key_format.schema_full_name or key_format.schema_id is not None:
        return key_format
    record = "".join(word.capitalize() for word in re.split("[-_]", source_name)) + "Key"
    prefix = "_" if record[0].isdigit() else ""
    return replace(key_format, schema_full_name=f"{_AVRO_NAMESPACE}.{prefix}{record}")


def keeping_nulls(source: Source, context: Context) -> Source:
    """Has Protobuf keep NULLs wherever we choose the schema. A replacement keeps the old one's."""
    old = context.catalog.sources.get(source.name)
    peers = (
        [old] if old else [s for s in context.catalog.sources.values() if s.topic == source.topic]
    )

    def chosen(of: Format, others: list[Format]) -> Format:
        if not of.name.startswith("PROTOBUF") or of.nullable_representation:
            return of
        # With no registry, nothing says whether another producer's absent field is NULL or zero.
        ours = not old and of.schema_id is None and (source.derived or of.name == "PROTOBUF")
        flagged = ours or any(other.nullable_representation == "FLAGGED" for other in others)
        return replace(of, nullable_representation="FLAGGED") if flagged else of

    return replace(
        source,
        key_format=chosen(source.key_format, [peer.key_format for peer in peers]),
        value_format=chosen(source.value_format, [peer.value_format for peer in peers]),
    )


def key_layout(window: KeyWindow | None) -> tuple[int | None, str | None] | None:
    """Equal for windows whose keys are written and read alike."""
    return (window.size_ms, window.zone) if window else None


def checked_schemas(source: Source, context: Context, *, if_absent: bool) -> tuple[NewSchema, ...]:
    """Refuses columns that the formats cannot write, and lists the schemas to register."""
    sides = [formats.Side.key_of(source), formats.Side.value_of(source)]
    for side in sides:
        formats.check_columns(side)
    registered = [s for s in sides if s.fields and formats.features(s.format.name).infers]
    if not if_absent:
        for side in registered:
            formats.check_schema(side, context.schemas)
    return () if source.read_only else tuple(NewSchema(side, if_absent) for side in registered)


def timestamp_column(options: Options, columns: Iterable[Column]) -> TimestampColumn | None:
    written, pattern = options.text("TIMESTAMP"), options.text("TIMESTAMP_FORMAT")
    if pattern is not None:
        try:
            timestamp_parser(pattern)
        except ValueError as error:
            raise options.error("TIMESTAMP_FORMAT", f"this pattern is not valid: {error}") from None
    if written is None:
        return None
    types = {column.name: column.type for column in columns}
    with options.blaming("TIMESTAMP"):
        name = _column_named(written)
        if name not in types:
            raise Rejected(f"there is no column {name}", hint=nearest_name(name, list(types)))
        if types[name] not in (BIGINT, TIMESTAMP, STRING):
            raise Rejected(f"{name} is {types[name]}, and must be BIGINT, TIMESTAMP or STRING")
        if types[name] == STRING and pattern is None:
            raise Rejected(f"{name} is a STRING, so it needs a TIMESTAMP_FORMAT")
        if types[name] != STRING and pattern is not None:
            raise Rejected(f"TIMESTAMP_FORMAT reads a STRING, and {name} is {types[name]}")
    return TimestampColumn(name, pattern)


def _column_named(written: str) -> str:
    try:
        return parse_name(written)
    except Rejected:
        return written.upper()
