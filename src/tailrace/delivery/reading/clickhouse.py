"""Reads the formats that only ClickHouse knows, by having it turn each message into JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from tailrace.delivery.reading.json_rows import documents
from tailrace.delivery.reading.reader import text_of
from tailrace.delivery.reading.records import Columns, RecordReader
from tailrace.errors import BadRecord, Unavailable
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.store import SettingValue, Store

FORMATS = (
    *("Parquet", "Arrow", "ArrowStream", "ORC", "Native", "BSONEachRow", "MsgPack", "RowBinary"),
    *("RowBinaryWithNamesAndTypes", "TSKV"),
)

_SETTINGS: dict[str, SettingValue] = {
    "date_time_output_format": "iso",
    "output_format_json_quote_denormals": 1,
    "max_query_size": 1 << 30,
    "max_threads": 1,
    "max_result_bytes": 128 << 20,
    "max_memory_usage": 1 << 30,
}


class ClickHouseReader(RecordReader):
    """A message is read in its own types, not the table's, so that no value is bent on the way."""

    def __init__(
        self, columns: Columns, settings: Mapping[str, SettingValue], format: str, store: Store
    ) -> None:
        super().__init__(columns, settings)
        width = {"input_format_msgpack_number_of_columns": len(columns)}
        self._connection = store.connect({**settings, **_SETTINGS, **width})
        self._source = format
        types = {"RowBinary": columns, "TSKV": [(name, "Nullable(String)") for name, _ in columns]}
        structure = ", ".join(f"{quote(name)} {kind}" for name, kind in types.get(format, ()))
        self._structure = f"{literal(structure)}, " if structure else ""

    def _records(self, value: bytes) -> Iterable[Any]:
        sql = f"SELECT * FROM format({self._source}, {self._structure}{literal(value)})"
        try:
            lines = self._connection.query(sql, "JSONEachRow")
        except ClickHouseError as error:
            if isinstance(error, Unavailable) or "(total)" in error.message:
                raise
            raise BadRecord(f"the message is not {self._source}: {error.message[:500]}") from None
        records = [record for _, record in documents(text_of(lines))] if lines else []
        if self._source == "MsgPack":
            return [dict(zip(self._types, record.values(), strict=True)) for record in records]
        return records
