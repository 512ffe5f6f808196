"""The Avro schema of a set of columns, shaped and named as ksqlDB does, so subjects carry over."""

from typing import Any

from tailrace.formats.codec import Side
from tailrace.formats.json.text import dumps
from tailrace.formats.registry.interface import Schema
from tailrace.schema import ArrayType, DecimalType, MapType, SqlType, StructType

_DEFAULT_NAME = "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema"
_PRIMITIVES: dict[str, Any] = {
    "BOOLEAN": "boolean",
    "INTEGER": "int",
    "BIGINT": "long",
    "DOUBLE": "double",
    "STRING": "string",
    "BYTES": "bytes",
    "DATE": {"type": "int", "logicalType": "date"},
    "TIME": {"type": "int", "logicalType": "time-millis"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-millis"},
}


def describe(side: Side) -> Schema:
    spec = _spec(side.type, side.format.schema_full_name or _DEFAULT_NAME, set())
    return Schema("AVRO", dumps(spec).decode())


def _spec(column: SqlType, name: str, taken: set[str]) -> Any:
    match column:
        case DecimalType(precision, scale):
            return {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": precision,
                "scale": scale,
            }
        case ArrayType(item):
            return {"type": "array", "items": ["null", _spec(item, name, taken)]}
        case MapType(key, value):
            entry = _record(name, taken)
            entry["fields"] = [
                _field("key", _spec(key, f"{name}_MapKey", taken)),
                _field("value", _spec(value, f"{name}_MapValue", taken)),
            ]
            return {"type": "array", "items": entry | {"connect.internal.type": "MapEntry"}}
        case StructType(fields):
            return _record(name, taken) | {
                "fields": [_field(f.name, _spec(f.type, f"{name}_{f.name}", taken)) for f in fields]
            }
    return _PRIMITIVES[column.name]


def _record(name: str, taken: set[str]) -> dict[str, Any]:
    # The paths A_B and A->B would otherwise define one name twice.
    while name in taken:
        name += "_"
    taken.add(name)
    namespace, _, simple = name.rpartition(".")
    return {"type": "record", "name": simple} | ({"namespace": namespace} if namespace else {})


def _field(name: str, spec: Any) -> dict[str, Any]:
    return {"name": name, "type": ["null", spec], "default": None}
