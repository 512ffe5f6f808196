"""Decides how a source's records are written: their formats, and where their time comes from."""

from collections.abc import Iterable

from tailrace import formats
from tailrace.errors import Rejected
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.plan.catalog import nearest_name
from tailrace.plan.context import Context
from tailrace.plan.definitions.options import Options
from tailrace.plan.outcome import NewSchema
from tailrace.schema import BIGINT, STRING, TIMESTAMP, Column, Format, Source, TimestampColumn
from tailrace.sql.parser import parse_name


def format_of(
    options: Options,
    context: Context,
    *,
    is_key: bool,
    columns: int,
    inherited: Format | None = None,
) -> Format:
    side = "KEY" if is_key else "VALUE"
    default = context.text(f"ksql.persistence.default.format.{side.lower()}")
    name = options.either(f"{side}_FORMAT", "FORMAT")
    if name is None and not (name := inherited.name if inherited else default):
        raise Rejected(
            f"the statement names no {side}_FORMAT", hint=f"add {side}_FORMAT='JSON' to WITH"
        )
    with options.blaming(f"{side}_FORMAT", "FORMAT"):
        name = formats.features(name).name
    delimiter = options.text(f"{side}_DELIMITER")
    if delimiter is None and inherited and inherited.name == name and inherited.delimiter:
        delimiter = {"\t": "TAB", " ": "SPACE"}.get(inherited.delimiter, inherited.delimiter)
    full_name = f"{side}_SCHEMA_FULL_NAME"
    return formats.make_format(
        name,
        is_key=is_key,
        column_count=columns,
        wrap=None if is_key else options.flag("WRAP_SINGLE_VALUE"),
        default_wrap=context.flag("ksql.persistence.wrap.single.values"),
        delimiter=delimiter,
        schema_id=options.number(f"{side}_SCHEMA_ID", 0),
        schema_full_name=options.either(full_name, f"{side}_AVRO_SCHEMA_FULL_NAME"),
        nullable_representation=options.text(f"{side}_PROTOBUF_NULLABLE_REPRESENTATION"),
    )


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
