"""Imports a database's change events: a streaming table applies them, and a view copies that."""

import re

from tailrace.errors import Rejected
from tailrace.formats import Registry, split_frame, subject_of
from tailrace.formats.registry.frames import frame_size
from tailrace.plan.context import Context
from tailrace.plan.definitions import envelopes
from tailrace.schema import Envelope, Format, Source, quoted
from tailrace.tools.importing.inference import Inference
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import ImportColumn, ImportSpec, TopicRequest
from tailrace.warehouse.values import clickhouse_type


def infer_changes(request: TopicRequest, sample: Sample, context: Context) -> Inference | None:
    """None unless the topic holds change events. A table that is declared over them is used."""
    topic = request.topic
    if request.format or request.cluster or request.brokers:
        return None
    if (event := envelopes.newest_event(topic, context, wait=False)) is None:
        return None
    format = _format(topic, event.data, context.schemas)
    if declared := next(iter(tables_over(topic, context)), None):
        name, columns = declared.name, list(declared.columns)
    elif event.value_schema is None:
        raise Rejected(
            f"topic {topic} holds Debezium's change events, with no schema to give their types",
            hint="first run CREATE TABLE name (id BIGINT PRIMARY KEY, ...) WITH "
            f"(KAFKA_TOPIC='{topic}', FORMAT='JSON', ENVELOPE='DEBEZIUM'), and then import again",
        )
    else:
        name = re.sub(r"[^A-Z0-9_]", "_", topic.upper())[:200] + "_ROWS"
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
    )
    note = f"these are Debezium's change events, which the streaming table {name} applies"
    return Inference(spec, "schema", len(sample.messages), sample.size, [], [note])


def tables_over(topic: str, context: Context) -> list[Source]:
    tables = (source for source in context.catalog.sources.values() if source.kind == "TABLE")
    return [table for table in tables if table.envelope and table.envelope.topic == topic]


def declaration(spec: ImportSpec, context: Context) -> str | None:
    """The statement that makes the import's streaming table, unless that is there."""
    if any(table.name == spec.streaming_table for table in tables_over(spec.topic, context)):
        return None
    given = {"KAFKA_TOPIC": spec.topic, "FORMAT": spec.format, "ENVELOPE": "DEBEZIUM"}
    listed = ", ".join(name + "='" + text.replace("'", "''") + "'" for name, text in given.items())
    return f"CREATE TABLE {quoted(spec.streaming_table)} WITH ({listed});"


def _format(topic: str, data: bytes, registry: Registry) -> str:
    schema = (
        registry.by_id(split_frame(data)[0], subject_of(topic, False)) if frame_size(data) else None
    )
    return "JSON" if schema is None else "JSON_SR" if schema.kind == "JSON" else schema.kind
