"""Imports a database's change events: a streaming table applies them, and a view copies that."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Registry, split_frame, subject_of
from tailrace.formats.codec import REFUSED
from tailrace.formats.debezium.columns import ANY_SCALE
from tailrace.formats.debezium.messages import Messages
from tailrace.formats.registry.frames import frame_size
from tailrace.plan.context import Context
from tailrace.plan.definitions import envelopes
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    STRING,
    ArrayType,
    Column,
    Envelope,
    Format,
    Source,
    SqlType,
    quoted,
)
from tailrace.sql.parser import parse_type
from tailrace.sql.types import resolve
from tailrace.tools.importing.inference import Inference
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import DeclaredColumn, ImportColumn, ImportSpec, TopicRequest
from tailrace.warehouse.values import clickhouse_type


def infer_changes(request: TopicRequest, sample: Sample, context: Context) -> Inference | None:
    """None unless the topic holds change events. A table that is declared over them is used."""
    topic = request.topic
    if request.format or request.cluster or request.brokers:
        return None
    if (event := envelopes.newest_event(topic, context, wait=False)) is None:
        return None
    format = _format(topic, event.data, context.schemas)
    name, guessed = re.sub(r"[^A-Z0-9_]", "_", topic.upper())[:200] + "_ROWS", list[Column]()
    if declared := next(iter(tables_over(topic, context)), None):
        name, columns = declared.name, list(declared.columns)
    elif event.value_schema is None:
        columns = guessed = _guessed_columns(topic, event.key, sample, context.schemas)
    else:
        columns = envelopes.columns_of("TABLE", (), Envelope(topic), Format(format), context)
    shown = {c.name: c.name.lower() if c.name.isupper() else c.name for c in columns}
    if not (keys := [shown[column.name] for column in columns if column.role == "key"]):
        raise Rejected(f"the events of {topic} have no key, so its table needs a primary key")
    spec = ImportSpec(
        topic=topic,
        format=format,
        table=topic,
        columns=[
            ImportColumn(shown[c.name], clickhouse_type(c.type, nullable=c.role != "key"), c.name)
            for c in columns
        ],
        mode="upsert",
        keys=keys,
        streaming_table=name,
        declared=[DeclaredColumn(c.name, str(c.type), c.role == "key") for c in guessed],
    )
    notes = [f"these are Debezium's change events, which the streaming table {name} applies"]
    if guessed:
        notes.append(
            "they have no schema, so a decimal stays text in base64, and a date or time a number. "
            f"To decode those, first run CREATE TABLE name (...) WITH (KAFKA_TOPIC='{topic}', "
            "FORMAT='JSON', ENVELOPE='DEBEZIUM'), which the import then uses"
        )
    basis = "samples" if guessed else "schema"
    return Inference(spec, basis, len(sample.messages), sample.size, [], notes)


def _guessed_columns(topic: str, key: Any, sample: Sample, registry: Registry) -> list[Column]:
    keys = list(key) if isinstance(key, dict) else []
    values, messages = {name: [key[name]] for name in keys}, Messages(topic, registry, is_key=False)
    for message in sample.messages:
        with suppress(*REFUSED, BadRecord):
            if event := message.value and messages.event(message.value):
                for name in (*event.row, *event.unchanged):
                    values.setdefault(name, []).append(event.row.get(name))
    return [
        Column(name.upper(), _type_of(found), "key" if name in keys else "value")
        for name, found in values.items()
    ]


def _type_of(values: list[Any]) -> SqlType:
    """Connect writes a floating-point number with its point, so an integer is always one."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {list}:
        return ArrayType(_type_of([item for items in present for item in items]))
    if kinds == {dict} and all(value.keys() == {"scale", "value"} for value in present):
        return ANY_SCALE
    if kinds in ({bool}, {int}):
        return BOOLEAN if kinds == {bool} else BIGINT
    return DOUBLE if kinds and kinds <= {int, float, Decimal} else STRING


def tables_over(topic: str, context: Context) -> list[Source]:
    tables = (source for source in context.catalog.sources.values() if source.kind == "TABLE")
    return [table for table in tables if table.envelope and table.envelope.topic == topic]


def declaration(spec: ImportSpec, context: Context) -> str | None:
    """The statement that makes the import's streaming table, unless that is there."""
    if any(table.name == spec.streaming_table for table in tables_over(spec.topic, context)):
        return None
    given = {"KAFKA_TOPIC": spec.topic, "FORMAT": spec.format, "ENVELOPE": "DEBEZIUM"}
    listed = ", ".join(name + "='" + text.replace("'", "''") + "'" for name, text in given.items())
    columns = ", ".join(
        f"{quoted(each.name)} {resolve(parse_type(each.type), {})}" + " PRIMARY KEY" * each.is_key
        for each in spec.declared
    )
    return (
        f"CREATE TABLE {quoted(spec.streaming_table)}{columns and f' ({columns})'} WITH ({listed});"
    )


def _format(topic: str, data: bytes, registry: Registry) -> str:
    schema = (
        registry.by_id(split_frame(data)[0], subject_of(topic, False)) if frame_size(data) else None
    )
    return "JSON" if schema is None else "JSON_SR" if schema.kind == "JSON" else schema.kind
