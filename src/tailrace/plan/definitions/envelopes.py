"""Plans streams and tables over a database's change events: WITH (ENVELOPE='DEBEZIUM').

A stream reads the events themselves. A table needs state to apply them, so a query of its own
keeps its rows in a plain topic, and every reader of the table reads that.
"""

from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any, NamedTuple

from msgspec.structs import replace

from tailrace import formats
from tailrace.errors import BadRecord, Rejected, TailraceError
from tailrace.formats.codec import REFUSED
from tailrace.formats.debezium.columns import ENCODINGS, ConnectSchema, fields_of
from tailrace.formats.debezium.messages import FORMATS, OPERATION, UNCHANGED, Messages, is_event
from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER, with_frame
from tailrace.plan.changes import Edit, PutQuery, PutSource, Query
from tailrace.plan.context import Context
from tailrace.plan.definitions.options import Options
from tailrace.plan.logical import nodes
from tailrace.plan.outcome import NewTopic
from tailrace.plan.physical import stages
from tailrace.schema import Column, Envelope, Field, Format, Source
from tailrace.sql.parser import parse_name

_HINT = "add ENVELOPE='DEBEZIUM' to WITH, and declare the database's own columns or none"
_UNUSED = ("WINDOW_TYPE", "WRAP_SINGLE_VALUE", "KEY_SCHEMA_ID", "VALUE_SCHEMA_ID")


class Sample(NamedTuple):
    """What a topic's newest change event shows."""

    data: bytes
    key: Any
    key_schema: ConnectSchema | None
    value_schema: ConnectSchema | None


def envelope_of(options: Options, topic: str) -> Envelope | None:
    if (name := options.text("ENVELOPE")) is None:
        if "ENCODINGS" in options:
            raise options.error("ENCODINGS", "ENCODINGS needs ENVELOPE='DEBEZIUM'")
        return None
    if name.upper() != "DEBEZIUM":
        raise options.error("ENVELOPE", "the only ENVELOPE is 'DEBEZIUM'")
    for unused in _UNUSED:
        if unused in options:
            raise options.error(unused, f"{unused} cannot be used with an ENVELOPE")
    for side in ("FORMAT", "KEY_FORMAT", "VALUE_FORMAT"):
        if (options.text(side) or "JSON").upper() not in FORMATS:
            raise options.error(side, f"change events are in one of {', '.join(FORMATS)}")
    encodings = []
    for entry in filter(None, (options.text("ENCODINGS") or "").split(",")):
        column, _, encoding = map(str.strip, entry.rpartition("="))
        if not column or encoding.upper() not in ENCODINGS:
            message = f"ENCODINGS lists column=encoding, with one of {', '.join(ENCODINGS)}"
            raise options.error("ENCODINGS", message)
        with options.blaming("ENCODINGS"):
            encodings.append((parse_name(column), encoding.upper()))
    return Envelope(topic, tuple(encodings))


def refuse_events(topic: str, declared: Sequence[Column], context: Context) -> None:
    """A plain table would show NULLs and keep deleted rows, unless it reads `after` itself."""
    if any(column.name.upper() == "AFTER" for column in declared):
        return
    try:
        found = newest_event(topic, context, wait=False)
    except TailraceError:
        return  # A table may be declared on a topic that cannot be read just now.
    if found:
        raise Rejected(f"the topic {topic} holds Debezium's change events, not rows", hint=_HINT)


def newest_event(topic: str, context: Context, *, wait: bool) -> Sample | None:
    keys, values = (Messages(topic, context.schemas, is_key=each) for each in (True, False))
    for record in context.sample(topic, wait):
        with suppress(*REFUSED, BadRecord):
            data = with_frame(record.value, record.headers, VALUE_HEADER)
            if data is None:
                continue
            value, schema = values.open(data)
            if is_event(value) and value["op"] != "t":
                raw_key = with_frame(record.key, record.headers, KEY_HEADER)
                key, key_schema = keys.open(raw_key) if raw_key else (None, None)
                return Sample(data, key, key_schema, schema)
    return None


def columns_of(
    kind: str, declared: Sequence[Column], envelope: Envelope, format: Format, context: Context
) -> list[Column]:
    """Those declared, and from the schemas the key or the rest if none of it is declared."""
    topic, roles = envelope.topic, {column.role for column in declared}
    if "headers" in roles and kind == "TABLE":
        raise Rejected("a table of a database's rows has no header columns")
    sample = newest_event(topic, context, wait=not declared) or Sample(b"", None, None, None)
    try:
        key_fields, row_fields = _inferred(sample, topic, format, context)
    except (*REFUSED, KeyError, TypeError, ValueError, AttributeError) as error:
        raise Rejected(f"the schemas of {topic} are not Debezium's: {error}") from None
    names = {column.name.upper() for column in declared}
    columns = list(declared)
    if "key" not in roles:
        columns[:0] = [Column(f.name, f.type, "key") for f in key_fields if f.name not in names]
        key_names = {field.name for field in key_fields}
        columns = [replace(c, role="key") if c.name.upper() in key_names else c for c in columns]
    if "value" not in roles:
        taken = {column.name.upper() for column in columns}
        columns += [Column(f.name, f.type) for f in row_fields if f.name not in taken]
    if not columns:
        raise Rejected(
            f"the topic {topic} has no change event with a schema to give the columns",
            hint="declare them, as in (id BIGINT PRIMARY KEY, name STRING)",
        )
    _check_key(kind, columns, sample)
    for name, _ in envelope.encodings:
        if all(column.name != name for column in columns):
            raise Rejected(f"ENCODINGS names {name}, which is not a column")
    own = (OPERATION, UNCHANGED) if kind == "STREAM" else ()
    return columns + [Column(field.name, field.type) for field in own]


def _inferred(
    sample: Sample, topic: str, format: Format, context: Context
) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
    key, value = sample.key_schema, sample.value_schema
    if value is None and formats.features(format.name).infers:
        key, value = (
            Messages(topic, context.schemas, is_key=each).latest_schema() for each in (True, False)
        )
    after = value and {field["field"]: field for field in value["fields"]}["after"]
    return fields_of(key) if key else (), fields_of(after) if after else ()


def _check_key(kind: str, columns: Sequence[Column], sample: Sample) -> None:
    """Rows would replace each other under a part of the database's key."""
    if kind == "TABLE" and isinstance(sample.key, dict):
        theirs = sorted(map(str.upper, sample.key))
        if sorted(column.name.upper() for column in columns if column.role == "key") != theirs:
            raise Rejected(
                f"the database's primary key is ({', '.join(theirs)})",
                hint="declare just those columns as PRIMARY KEY",
            )


def table_of(events: Source, context: Context) -> tuple[Source, tuple[NewTopic, ...]]:
    """The table as its readers see it, and its topic if that is new."""
    old, new_topics = context.catalog.sources.get(events.name), tuple[NewTopic, ...]()
    if old and old.envelope and old.envelope.topic == events.topic:
        topic, partitions = old.topic, old.partitions
    else:
        # Other services may copy the same table on the same brokers.
        stem = context.text("ksql.output.topic.name.prefix") + events.name
        topic, partitions = f"{stem[:200]}-rows-{token_hex(4)}", events.partitions
        like = context.topics.topic(events.topic)
        replicas = like.replicas if like else None
        new_topics = (NewTopic(topic, partitions, replicas, {"cleanup.policy": "compact"}),)
    table = replace(
        events,
        topic=topic,
        partitions=partitions,
        key_format=Format("JSON", wrapped=len(events.key_fields) > 1),
        value_format=Format("JSON"),
        derived=True,
    )
    return table, new_topics


def table_edits(table: Source, events: Source | None, context: Context) -> tuple[Edit, ...]:
    """Defines the table and its query. With no `events`, the query goes on reading as it does."""
    old = next(iter(context.catalog.writers(table.name)), None)
    if table.name in context.catalog.sources and old is None:
        raise Rejected(f"the query of {table.name} was terminated", hint="DROP it and create it")
    if events is None:
        assert old
        events = old.sources[0]
    events = replace(events, name=f"{table.name} (changes)", columns=table.columns, timestamp=None)
    root = nodes.Sink(nodes.Scan(events), table)
    read = stages.ReadChanges(0, False), stages.Send(stages.Route(1, stages.LEFT))
    # One task applies them all: TRUNCATE and a changed primary key reach across keys.
    apply = stages.ApplyChanges((1, 2, 3, 4)), stages.Write()
    physical = stages.PhysicalPlan(
        root=root,
        stages=(
            stages.Stage("0-source", events.partitions, read),
            stages.Stage("1-table", 1, apply, (0,)),
        ),
    )
    query = Query(
        id=old.id if old else f"CST_{table.name[:100]}_{context.catalog.sequence}",
        statement=table.statement,
        plan=nodes.Plan(root=root),
        physical=physical,
        paused=bool(old and old.paused),
    )
    return PutSource(table), PutQuery(query)
