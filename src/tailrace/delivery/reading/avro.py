"""Reads Avro: container files, and records that name a registered schema."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import Any

import fastavro
from fastavro.write import LOGICAL_WRITERS

from tailrace.delivery.reading.avro_limits import check_container, check_schema
from tailrace.delivery.reading.records import Columns, RecordReader, registered
from tailrace.errors import BadRecord
from tailrace.formats import Registry, split_frame
from tailrace.formats.schemas import with_references

MAX_ROWS = 1_000_000
"""A few compressed bytes can claim any number of rows."""


class AvroReader(RecordReader):
    """Each message is a container file, with its own schema."""

    def _records(self, value: bytes) -> Iterable[Any]:
        with _refusing("an Avro container file"):
            check_container(value)
            container = fastavro.reader(BytesIO(value))
            check_schema(container.writer_schema)
            records = list(islice(container, MAX_ROWS + 1))
        if len(records) > MAX_ROWS:
            raise BadRecord(f"the message has more than {MAX_ROWS} rows")
        counts = self._counted_fields(container.writer_schema)
        return [_with_counts(record, counts) for record in records]

    def _counted_fields(self, schema: Any) -> dict[str, Any]:
        """The times and dates that go to integer columns, which take them as they were written."""
        found = {}
        for field in schema.get("fields", ()) if isinstance(schema, dict) else ():
            column = self._folded.get(field["name"].casefold())
            for kind in field["type"] if isinstance(field["type"], list) else [field["type"]]:
                counts = isinstance(kind, dict) and kind["type"] in ("int", "long")
                if counts and column and self._types[column].core.integer_range:
                    found[field["name"]] = kind
        return found


class ConfluentAvroReader(AvroReader):
    def __init__(
        self, columns: Columns, settings: Mapping[str, object], registry: Registry
    ) -> None:
        super().__init__(columns, settings)
        self._registry = registry
        self._schema = lru_cache(maxsize=256)(self._load)

    def _load(self, schema_id: int) -> tuple[Any, dict[str, Any]]:
        parts = with_references(registered(self._registry, schema_id, "AVRO"), self._registry)
        named: dict[str, Any] = {}
        with _refusing(f"readable, since schema {schema_id} is invalid"):
            parsed = [fastavro.parse_schema(json.loads(part.text), named) for _, part in parts]
            check_schema(parsed)
        return parsed[-1], self._counted_fields(parsed[-1])

    def _records(self, value: bytes) -> Iterable[Any]:
        schema_id, payload = split_frame(value)
        schema, counts = self._schema(schema_id)
        stream = BytesIO(payload)
        with _refusing(f"a record of Avro schema {schema_id}"):
            record = fastavro.schemaless_reader(stream, schema)
        if left := len(payload) - stream.tell():
            raise BadRecord(f"{left} bytes follow the record of Avro schema {schema_id}")
        return [_with_counts(record, counts)]


def _with_counts(record: Any, fields: dict[str, Any]) -> Any:
    for name, kind in fields.items():
        if count := LOGICAL_WRITERS.get(f"{kind['type']}-{kind.get('logicalType')}"):
            record[name] = count(record[name], kind)
    return record


@contextmanager
def _refusing(expected: str) -> Iterator[None]:
    try:
        yield
    # Damaged bytes make fastavro raise whatever the step that meets them raises.
    except Exception as error:
        cause = str(error)[:200] or "it ends too early"
        raise BadRecord(f"the message is not {expected}: {cause}") from None
