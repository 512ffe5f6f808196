"""Chooses the reader for a `kafka_format`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tailrace.delivery.reading import clickhouse
from tailrace.delivery.reading.delimited import Csv, DelimitedReader, Tsv
from tailrace.delivery.reading.json_rows import JsonArrayReader, JsonReader
from tailrace.delivery.reading.one_column import BlobReader, JsonTextReader, LineReader
from tailrace.delivery.reading.reader import Reader
from tailrace.delivery.reading.records import (
    Columns,
    ProtobufReader,
    RegisteredReader,
    SchemaReader,
)
from tailrace.errors import Rejected, did_you_mean
from tailrace.formats import Registry, subject_of
from tailrace.formats.protobuf.schema import message_in_folder
from tailrace.formats.records import container_records, protobuf_records, registered_records
from tailrace.formats.registry.http import HttpRegistry
from tailrace.warehouse.staging.column_types import parse_type
from tailrace.warehouse.store import SettingValue, Store

_REGISTRY_URL = "format_avro_schema_registry_url"
_JSON = {
    **dict.fromkeys(("JSONEachRow", "JSONLines", "NDJSON", "JSONStringsEachRow"), JsonReader),
    "JSONCompactEachRow": JsonArrayReader,
}
_DELIMITED = {
    name + suffix: (dialect, header_rows)
    for name, dialect in (("CSV", Csv), ("TSV", Tsv), ("TabSeparated", Tsv))
    for header_rows, suffix in enumerate(("", "WithNames", "WithNamesAndTypes"))
}
_WHOLE = {"RawBLOB": BlobReader, "LineAsString": LineReader, "JSONAsString": JsonTextReader}
_WITH_SCHEMAS = ("Avro", "AvroConfluent", "Protobuf", "ProtobufSingle", "ProtobufConfluent")

FORMATS = (*_JSON, *_DELIMITED, *_WHOLE, *_WITH_SCHEMAS, *clickhouse.FORMATS)


@dataclass(frozen=True)
class Encoding:
    """How messages are written."""

    format: str
    row_delimiter: str = ""
    schema: str = ""
    settings: Mapping[str, SettingValue] = field(default_factory=dict, repr=False)
    """ClickHouse's format settings."""


@dataclass(frozen=True)
class Readers:
    store: Store
    registry: Registry
    schema_folder: Path | None = None

    def open(
        self, encoding: Encoding, columns: Columns, with_defaults: Collection[str] = ()
    ) -> Reader:
        """A reader for one thread. Raises `Rejected` if the format cannot fill the columns."""
        name, settings, delimiter = (
            _known(encoding.format),
            encoding.settings,
            encoding.row_delimiter,
        )
        if not columns:
            raise Rejected("a HaKafka table needs a column that is not MATERIALIZED or ALIAS")
        if name in _JSON:
            return _JSON[name](columns, settings, delimiter)
        if name in _DELIMITED:
            dialect, header_rows = _DELIMITED[name]
            return DelimitedReader(
                columns, settings, dialect(settings), delimiter, header_rows, with_defaults
            )
        if name in _WHOLE:
            if len(columns) != 1 or parse_type(columns[0][1]).core.name != "String":
                raise Rejected(f"the format {name} needs exactly one column, of type String")
            return _WHOLE[name](columns[0][0], delimiter)
        if name in clickhouse.FORMATS:
            return clickhouse.ClickHouseReader(columns, settings, name, self.store)
        return self._with_schema(name, encoding, columns)

    def _with_schema(self, name: str, encoding: Encoding, columns: Columns) -> Reader:
        settings = dict(encoding.settings)
        url = settings.pop(_REGISTRY_URL, "")
        if name == "Avro":
            return SchemaReader(columns, settings, container_records)
        if name.endswith("Confluent"):
            registry = HttpRegistry(str(url)) if url else self.registry
            return RegisteredReader(partial(_registered, name, columns, settings, registry))
        if not encoding.schema or not self.schema_folder:
            raise Rejected(
                f"the format {name} needs kafka_schema = 'file.proto:Message'",
                hint="for messages that name a registered schema, use ProtobufConfluent",
            )
        message = message_in_folder(self.schema_folder, encoding.schema)
        decoder = partial(protobuf_records, message, single=name == "ProtobufSingle")
        return ProtobufReader(columns, settings, decoder)


def _registered(
    name: str, columns: Columns, settings: Mapping[str, object], registry: Registry, topic: str
) -> SchemaReader:
    subject = subject_of(topic, is_key=False)
    if name == "AvroConfluent":
        return SchemaReader(
            columns, settings, partial(registered_records, "AVRO", registry, subject)
        )
    decoder = partial(registered_records, "PROTOBUF", registry, subject)
    return ProtobufReader(columns, settings, decoder)


def _known(format: str) -> str:
    for name in FORMATS:
        if name.casefold() == format.casefold():
            return name
    nearest = (
        "did you mean JSONEachRow?" if format.upper() == "JSON" else did_you_mean(format, FORMATS)
    )
    raise Rejected(
        f"kafka_format cannot be {format[:100]!r}",
        hint=nearest or f"use one of {', '.join(FORMATS)}",
    )
