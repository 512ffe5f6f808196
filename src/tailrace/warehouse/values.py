"""Types and rows of the ksqlDB dialect in ClickHouse's terms."""

from collections.abc import Sequence
from typing import Any

from tailrace.schema import ArrayType, DecimalType, MapType, Primitive, Row, SqlType, StructType
from tailrace.warehouse.names import quote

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
