"""The fields of messages that have a schema, in the registry or inside themselves."""

from collections.abc import Sequence
from contextlib import suppress

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import MemoryRegistry, Registry, Schema, split_frame, subject_of
from tailrace.formats.avro.container import read_header
from tailrace.formats.codec import Misfit
from tailrace.formats.logical import message_name
from tailrace.formats.registry.interface import SchemaId
from tailrace.formats.schemas.languages import LANGUAGES
from tailrace.schema import StructType
from tailrace.warehouse.values import clickhouse_type

_MAX_SCHEMAS = 20


def registered_fields(
    topic: str, values: Sequence[bytes], registry: Registry
) -> tuple[str | None, dict[str, str]]:
    """The kind of schema, and the fields of all its versions in use. The newest type wins."""
    examples: dict[SchemaId, bytes | None] = {}
    framed = 0
    for value in values:
        with suppress(BadRecord):
            examples[split_frame(value)[0]] = value
            framed += 1
    if framed * 2 < len(values):
        return None, {}
    subject = subject_of(topic, is_key=False)
    if latest := registry.latest(subject):
        examples.setdefault(latest.id, None)
    kind, fields = None, dict[str, str]()
    # A GUID says nothing of its age, so those keep the order in which they were first seen.
    by_age = sorted(examples, key=lambda known: known if isinstance(known, int) else 0)
    for schema_id in by_age[::-1][:_MAX_SCHEMAS]:
        if (schema := registry.by_id(schema_id, subject)) and kind in (None, schema.kind):
            kind = schema.kind
            known = set(map(str.casefold, fields))
            found = _fields(schema, registry, examples[schema_id])
            fields |= {name: found[name] for name in found if name.casefold() not in known}
    return kind, fields


def container_fields(value: bytes) -> dict[str, str]:
    try:
        schema = read_header(value).schema
    except Misfit:
        return {}
    return _fields(schema, MemoryRegistry(), None)


def _fields(schema: Schema, registry: Registry, example: bytes | None) -> dict[str, str]:
    language = LANGUAGES[schema.kind]
    try:
        name = message_name(schema, example, registry) if example else None
        whole = language.record_type(language.parse(schema, registry), name)
    except Rejected:
        if schema.kind == "JSON":
            return {}  # The messages themselves will tell.
        raise
    members = whole.fields if isinstance(whole, StructType) else ()
    return {member.name: clickhouse_type(member.type) for member in members}
