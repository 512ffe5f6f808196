"""Types and rows of the ksqlDB dialect in ClickHouse's terms."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from tailrace.errors import Rejected
from tailrace.schema import ArrayType, DecimalType, MapType, Primitive, Row, SqlType, StructType
from tailrace.warehouse.names import quote
from tailrace.warehouse.store import Connection

ROWS_FORMAT = "ArrowStream"

_PRIMITIVES = {
    "BOOLEAN": "Bool",
    "INTEGER": "Int32",
    "BIGINT": "Int64",
    "DOUBLE": "Float64",
    "STRING": "String",
    "BYTES": "String",
    "DATE": "Date32",
    "TIME": "Time64(3)",
    "TIMESTAMP": "DateTime64(3, 'UTC')",
}
_MAX_PRECISION = 76
# A session's own settings for results must not change, cut or skip these rows.
_ARROW_OUTPUT = (
    "max_threads = 1, output_format_arrow_string_as_string = 0, `limit` = 0, `offset` = 0, "
    "max_result_rows = 0, max_result_bytes = 0, max_rows_to_read = 0, max_bytes_to_read = 0, "
    "timeout_overflow_mode = 'throw', use_query_cache = 0, extremes = 0"
)


def clickhouse_type(type: SqlType, *, nullable: bool = True) -> str:
    """Arrays, maps and structs cannot be NULL in ClickHouse, so a NULL one reads as empty."""
    match type:
        case Primitive(name):
            scalar = _PRIMITIVES[name]
        case DecimalType(precision, scale):
            scalar = f"Decimal({min(precision, _MAX_PRECISION)}, {scale})"
        case ArrayType(item):
            return f"Array({clickhouse_type(item)})"
        case MapType(key, value):
            return f"Map({clickhouse_type(key, nullable=False)}, {clickhouse_type(value)})"
        case StructType(fields):
            members = (f"{quote(field.name)} {clickhouse_type(field.type)}" for field in fields)
            return f"Tuple({', '.join(members)})"
    return f"Nullable({scalar})" if nullable else scalar


def encode_rows(names: Sequence[str], types: Sequence[SqlType], rows: Sequence[Row]) -> bytes:
    """Rows as `ROWS_FORMAT`, whose columns ClickHouse matches by name."""
    return encode_columns(names, types, list(zip(*rows, strict=True)) or [()] * len(names))


def encode_columns(
    names: Sequence[str], types: Sequence[SqlType], columns: Sequence[Sequence[Any]]
) -> bytes:
    import pyarrow  # A node that reads no stream saves its start-up time and memory.

    arrays = [
        pyarrow.array(values, _arrow_type(pyarrow, type))
        for values, type in zip(columns, types, strict=True)
    ]
    batch = pyarrow.record_batch(arrays, names=list(names))
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue().to_pybytes())


def read_rows(connection: Connection, source: str, types: Sequence[SqlType]) -> Iterator[Row]:
    """The rows of a table or a subquery whose columns have those types, in their order."""
    import pyarrow

    data = connection.query(f"SELECT * FROM {source} SETTINGS {_ARROW_OUTPUT}", ROWS_FORMAT)
    for batch in pyarrow.ipc.open_stream(data) if data else ():
        pairs = zip(batch.columns, types, strict=True)
        yield from zip(*(_values(pyarrow, column, type) for column, type in pairs), strict=True)


def _values(arrow: Any, array: Any, type: SqlType) -> list[Any]:
    match type:
        case ArrayType(item):
            return _split(array, _values(arrow, array.values, item))
        case MapType(key, value):
            keys, items = _values(arrow, array.keys, key), _values(arrow, array.items, value)
            return list(map(dict, _split(array, list(zip(keys, items, strict=True)))))
        case StructType(fields):
            members = (_values(arrow, array.field(at), f.type) for at, f in enumerate(fields))
            names = [field.name for field in fields]
            return [dict(zip(names, row, strict=True)) for row in zip(*members, strict=True)]
        case Primitive("DATE" | "TIME" | "TIMESTAMP"):
            array = array.view(arrow.type_for_alias(f"int{array.type.bit_width}"))
        case Primitive("STRING"):
            try:
                array = array.cast(arrow.string())
            except arrow.ArrowInvalid:
                hint = "apply toValidUTF8(), or declare the column BYTES"
                raise Rejected("a value for a STRING is not UTF-8", hint=hint) from None
    values: list[Any] = array.to_pylist()
    return values


def _split(lists: Any, items: list[Any]) -> list[list[Any]]:
    return [items[start:end] for start, end in pairwise(lists.offsets.to_pylist())]


def _arrow_type(arrow: Any, type: SqlType) -> Any:
    match type:
        case Primitive("TIME"):
            return arrow.time32("ms")
        case Primitive("TIMESTAMP"):
            return arrow.timestamp("ms", "UTC")
        case Primitive("BYTES"):
            return arrow.binary()
        case Primitive(name):
            return arrow.type_for_alias(_PRIMITIVES[name].lower())
        case DecimalType(precision, scale):
            decimal = arrow.decimal128 if precision <= 38 else arrow.decimal256
            return decimal(min(precision, _MAX_PRECISION), scale)
        case ArrayType(item):
            return arrow.list_(_arrow_type(arrow, item))
        case MapType(key, value):
            return arrow.map_(_arrow_type(arrow, key), _arrow_type(arrow, value))
        case StructType(fields):
            return arrow.struct([(field.name, _arrow_type(arrow, field.type)) for field in fields])
