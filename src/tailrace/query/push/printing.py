"""PRINT: a topic's records as lines of text, in the formats that they appear to have."""

from datetime import UTC, datetime, timedelta
from itertools import count

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Registry, Side, infer_fields, make_format, open_codec, split_frame
from tailrace.formats.logical import dumps, to_logical
from tailrace.log import Batch, Record
from tailrace.query.push.reading import ReadingPush
from tailrace.schema import STRING, Column, Row

COLUMNS = (Column("MESSAGE", STRING),)
_EPOCH = datetime.fromtimestamp(0, UTC)
_FORMAT_OF_SCHEMA = {"AVRO": "AVRO", "JSON": "JSON_SR", "PROTOBUF": "PROTOBUF"}


class Print(ReadingPush):
    """Its one column holds a line for each record."""


class Printer:
    def __init__(self, registry: Registry, interval: int) -> None:
        self._registry = registry
        self._interval = interval
        self._numbers = count()

    def __call__(self, batch: Batch) -> list[Row]:
        shown = [r for r in batch.records() if next(self._numbers) % self._interval == 0]
        return [(self._line(record),) for record in shown]

    def _line(self, record: Record) -> str:
        key = self._text(record.topic, record.key, is_key=True)
        value = self._text(record.topic, record.value, is_key=False)
        return (
            f"rowtime: {_time(record.timestamp)}, key: {key}, value: {value}, "
            f"partition: {record.partition}"
        )

    def _text(self, topic: str, data: bytes | None, is_key: bool) -> str:
        if data is None:
            return "<null>"
        if (text := _readable(data)) is not None:
            return text
        # Eight bytes can be a BIGINT or a short record. Keys are usually the first.
        number = str(int.from_bytes(data, signed=True)) if len(data) in (4, 8) else None
        if number and is_key:
            return number
        try:
            return self._by_schema(topic, data)
        except (BadRecord, Rejected):
            return number or "0x" + data.hex()

    def _by_schema(self, topic: str, data: bytes) -> str:
        schema_id, _ = split_frame(data)
        if (schema := self._registry.by_id(schema_id)) is None:
            raise BadRecord(f"there is no schema {schema_id}")
        name = _FORMAT_OF_SCHEMA[schema.kind]
        format = make_format(name, is_key=False, column_count=1, schema_id=schema_id)
        fields = infer_fields(topic, format, self._registry, is_key=False)
        row = open_codec(Side(topic, format, fields, False), self._registry).decode(data) or ()
        values = {f.name: to_logical(value) for f, value in zip(fields, row, strict=False)}
        return dumps(values).decode()


def _readable(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    text = text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t")
    return text if text.isprintable() else None


def _time(timestamp: int) -> str:
    try:
        moment = _EPOCH + timedelta(milliseconds=timestamp)
    except OverflowError:
        return str(timestamp)
    return f"{moment:%Y/%m/%d %H:%M:%S}.{timestamp % 1000:03d} Z" if timestamp >= 0 else "N/A"
