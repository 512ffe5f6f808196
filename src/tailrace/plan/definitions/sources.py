"""Plans CREATE STREAM and CREATE TABLE over a topic, and ALTER."""

from collections.abc import Sequence

from msgspec.structs import replace

from tailrace import formats
from tailrace.errors import LimitExceeded, Rejected
from tailrace.formats.debezium.messages import FORMATS
from tailrace.plan.changes import PutSource
from tailrace.plan.context import Context
from tailrace.plan.definitions import envelopes
from tailrace.plan.definitions.commands import change, command_id
from tailrace.plan.definitions.encoding import (
    checked_schemas,
    format_of,
    keeping_nulls,
    named_after,
    timestamp_column,
)
from tailrace.plan.definitions.options import Options
from tailrace.plan.definitions.replacing import already_there, check_upgrade
from tailrace.plan.definitions.topics import topic_for
from tailrace.plan.outcome import Outcome
from tailrace.plan.select.frame import SYSTEM_COLUMNS
from tailrace.schema import (
    BYTES,
    STRING,
    ArrayType,
    Column,
    Envelope,
    Field,
    Format,
    KeyWindow,
    Source,
    StructType,
)
from tailrace.sql import statements as st
from tailrace.sql.limits import MAX_COLUMNS
from tailrace.sql.parser import parse_duration
from tailrace.sql.printer import to_sql
from tailrace.sql.properties import OF_SOURCES
from tailrace.sql.types import resolve

_ALL_HEADERS = ArrayType(StructType((Field("KEY", STRING), Field("VALUE", BYTES))))


def create(statement: st.CreateSource, context: Context) -> Outcome:
    if statement.or_replace and statement.read_only:
        raise Rejected(f"a SOURCE {statement.kind} cannot be made by CREATE OR REPLACE")
    if outcome := already_there(statement, context.catalog):
        return outcome
    options = Options(statement.properties, OF_SOURCES)
    if (topic := options.text("KAFKA_TOPIC")) is None:
        raise Rejected("the statement names no topic", hint="add WITH (KAFKA_TOPIC='...')")
    if envelope := envelopes.envelope_of(options, topic):
        return _create_over_events(statement, envelope, options, context)
    window, is_table = _window(options), statement.kind == "TABLE"
    partitions, new_topics = topic_for(topic, options, context, is_table=is_table, window=window)
    columns = _columns(statement, topic, options, context)
    keys, values = (sum(column.role == role for column in columns) for role in ("key", "value"))
    source = Source(
        name=statement.name,
        kind=statement.kind,
        columns=columns,
        topic=topic,
        partitions=partitions,
        key_format=named_after(statement.name, format_of(options, context, "KEY", keys)),
        value_format=format_of(options, context, "VALUE", values),
        window=window,
        timestamp=timestamp_column(options, columns),
        read_only=statement.read_only,
        statement=to_sql(statement),
    )
    source = keeping_nulls(source, context)
    if old := context.catalog.sources.get(source.name):
        _check_same_envelope(old, source)
        if old.derived:
            raise Rejected(f"{old.name} was made by a query", hint="replace it with AS SELECT")
        check_upgrade(old, source)
    return Outcome(
        command_id(source.kind, source.name, "create"),
        f"{source.kind.capitalize()} created",
        change(statement, context, PutSource(source)),
        topics=new_topics,
        schemas=checked_schemas(source, context, if_absent=True),
    )


def _create_over_events(
    statement: st.CreateSource, envelope: Envelope, options: Options, context: Context
) -> Outcome:
    kind, topic = statement.kind, envelope.topic
    partitions, new_topics = topic_for(topic, options, context, is_table=False, window=None)
    value_format = Format(format_of(options, context, "VALUE", 2).name)
    declared = _declared(statement.columns, kind, context)
    columns = _checked(
        statement, envelopes.columns_of(kind, declared, envelope, value_format, context)
    )
    key_name = (options.text("KEY_FORMAT") or value_format.name).upper()
    keys = sum(column.role == "key" for column in columns)
    source = events = Source(
        name=statement.name,
        kind=kind,
        columns=columns,
        topic=topic,
        partitions=partitions,
        key_format=Format(key_name, wrapped=keys > 1) if keys else Format("NONE"),
        value_format=value_format,
        timestamp=timestamp_column(options, columns),
        read_only=statement.read_only,
        statement=to_sql(statement),
        envelope=envelope,
    )
    if kind == "TABLE":
        source, own_topics = envelopes.table_of(events, context)
        new_topics += own_topics
    if old := context.catalog.sources.get(source.name):
        _check_same_envelope(old, source)
        check_upgrade(old, source)
    edits = (
        envelopes.table_edits(source, events, context) if kind == "TABLE" else [PutSource(source)]
    )
    return Outcome(
        command_id(kind, source.name, "create"),
        f"{kind.capitalize()} created",
        change(statement, context, *edits),
        topics=new_topics,
    )


def _check_same_envelope(old: Source, new: Source) -> None:
    if (old.envelope and old.envelope.topic) != (new.envelope and new.envelope.topic):
        raise Rejected(
            f"CREATE OR REPLACE cannot change the ENVELOPE of {old.name}, or its topic",
            hint="DROP it and create it again",
        )


def alter(statement: st.AlterSource, context: Context) -> Outcome:
    old = context.catalog.source(statement.name)
    if old.kind != statement.kind:
        raise Rejected(f"{old.name} is a {old.kind}", hint=f"use ALTER {old.kind}")
    if old.read_only:
        raise Rejected(f"{old.name} is read-only, and cannot be altered")
    if old.derived and not old.envelope:
        raise Rejected(
            f"{old.name} was made by a query", hint="use CREATE OR REPLACE ... AS SELECT"
        )
    if not old.value_format.wrapped and formats.features(old.value_format.name).wraps:
        raise Rejected(f"the values of {old.name} are not wrapped, so they hold only one column")
    columns = _declared(statement.added, old.kind, context, old.columns)
    source = replace(old, columns=columns, value_format=replace(old.value_format, wrapped=True))
    is_copy = old.is_database_copy
    edits = envelopes.table_edits(source, None, context) if is_copy else [PutSource(source)]
    return Outcome(
        command_id(source.kind, source.name, "alter"),
        f"{source.kind.capitalize()} {source.name} altered.",
        change(statement, context, *edits),
        schemas=() if old.envelope else checked_schemas(source, context, if_absent=True),
    )


def _columns(
    statement: st.CreateSource, topic: str, options: Options, context: Context
) -> tuple[Column, ...]:
    declared = _declared(statement.columns, statement.kind, context)
    if statement.kind == "TABLE" and _value_format_name(options, context) in FORMATS:
        envelopes.refuse_events(topic, declared, context)
    keys = _inferred(declared, topic, options, context, is_key=True)
    values = _inferred(declared, topic, options, context, is_key=False)
    return _checked(statement, (*keys, *declared, *values))


def _value_format_name(options: Options, context: Context) -> str:
    default = context.text("ksql.persistence.default.format.value")
    return (options.text("VALUE_FORMAT") or options.text("FORMAT") or default).upper()


def _checked(statement: st.CreateSource, given: Sequence[Column]) -> tuple[Column, ...]:
    columns: list[Column] = []
    for column in given:
        _check_new(column, columns)
        columns.append(column)
    if not columns:
        raise Rejected(
            f"{statement.name} has no columns",
            hint="list them after its name; only AVRO, PROTOBUF and JSON_SR can supply their own",
        )
    if statement.kind == "TABLE" and all(column.role != "key" for column in columns):
        raise Rejected(
            "a table needs a PRIMARY KEY", hint="declare one, as in (id INT PRIMARY KEY)"
        )
    return tuple(columns)


def _inferred(
    declared: Sequence[Column], topic: str, options: Options, context: Context, *, is_key: bool
) -> list[Column]:
    """The columns that the registry supplies for a side that declares none."""
    schema_id = "KEY_SCHEMA_ID" if is_key else "VALUE_SCHEMA_ID"
    if any(column.role == ("key" if is_key else "value") for column in declared):
        if schema_id in options:
            raise options.error(schema_id, f"{schema_id} supplies the columns, so declare none")
        return []
    of = format_of(options, context, "KEY" if is_key else "VALUE", 1)
    if not formats.features(of.name).infers:
        return []
    subject = formats.subject_of(topic, is_key, of)
    if is_key and of.schema_id is None and context.schemas.latest(subject) is None:
        raise Rejected(
            f"no key column is declared, and the registry has no subject {subject}",
            hint="declare the key, or set KEY_FORMAT='NONE' if the records have none",
        )
    fields = formats.infer_fields(topic, of, context.schemas, is_key=is_key)
    return [Column(field.name, field.type, "key" if is_key else "value") for field in fields]


def _declared(
    definitions: Sequence[st.ColumnDefinition],
    kind: st.SourceKind,
    context: Context,
    existing: Sequence[Column] = (),
) -> tuple[Column, ...]:
    columns = list(existing)
    for definition in definitions:
        try:
            column = _column(definition, kind, context)
            _check_new(column, columns)
        except Rejected as error:
            error.position = error.position or definition.position
            raise
        columns.append(column)
    return tuple(columns)


def _column(definition: st.ColumnDefinition, kind: st.SourceKind, context: Context) -> Column:
    name, of = definition.name, resolve(definition.type, context.catalog.types)
    match definition.constraint:
        case "KEY" | "PRIMARY KEY" as written:
            wanted = "KEY" if kind == "STREAM" else "PRIMARY KEY"
            if written != wanted:
                raise Rejected(f"a {kind.lower()} has no {written}", hint=f"write {wanted}")
            return Column(name, of, "key")
        case "HEADERS" | "HEADER" as written:
            needed = _ALL_HEADERS if written == "HEADERS" else BYTES
            if of != needed:
                raise Rejected(f"a {written} column is {needed}, and {name} is {of}")
            return Column(name, of, "headers", definition.header)
    return Column(name, of)


def _check_new(column: Column, earlier: Sequence[Column]) -> None:
    if len(earlier) == MAX_COLUMNS:
        raise LimitExceeded(f"a stream or table may have at most {MAX_COLUMNS} columns")
    if column.name in SYSTEM_COLUMNS:
        raise Rejected(f"{column.name} is the name of a system column")
    for other in earlier:
        if other.name == column.name:
            raise Rejected(f"there are two columns named {column.name}")
        both_headers = other.role == column.role == "headers"
        if both_headers and (
            other.header == column.header or None in (other.header, column.header)
        ):
            raise Rejected(f"{other.name} and {column.name} read the same header")


def _window(options: Options) -> KeyWindow | None:
    kind, size = options.text("WINDOW_TYPE"), options.text("WINDOW_SIZE")
    match kind and kind.upper(), size:
        case None, None:
            return None
        case "SESSION", None:
            return KeyWindow("SESSION")
        case "TUMBLING" | "HOPPING" as name, str(text):
            with options.blaming("WINDOW_SIZE"):
                return KeyWindow(
                    "TUMBLING" if name == "TUMBLING" else "HOPPING", parse_duration(text)
                )
        case "TUMBLING" | "HOPPING", None:
            raise options.error("WINDOW_TYPE", "this window needs a WINDOW_SIZE, such as '1 HOUR'")
        case None | "SESSION", _:
            raise options.error("WINDOW_SIZE", "only a TUMBLING or HOPPING WINDOW_TYPE has a size")
    raise options.error("WINDOW_TYPE", "WINDOW_TYPE is TUMBLING, HOPPING or SESSION")
