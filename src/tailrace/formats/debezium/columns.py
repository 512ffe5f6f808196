"""A database's columns as Debezium writes them, and their SQL types and values.

A value is first made to describe itself, by its Kafka Connect schema if there is one: a decimal
becomes {scale, value} and a time {per_ms, count}. It can then be kept as JSON, and be fitted later
to a column that was not yet declared.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from hashlib import md5
from typing import Any
from uuid import UUID

from tailrace import schema as sql
from tailrace.formats.codec import Convert, Misfit, each
from tailrace.formats.json.lenient import fitter
from tailrace.formats.values import RANGES, decimal_from_bytes, declared_decimal, misfit, or_null

ConnectSchema = dict[str, Any]
"""A schema as Kafka Connect's JSON converter writes it."""

PER_MS = {"MILLIS": 1, "MICROS": 1000, "NANOS": 1_000_000}
ENCODINGS = (*PER_MS, "STRING")

_CONNECT, _TIME = "org.apache.kafka.connect.data.", "io.debezium.time."
_DECIMAL = _CONNECT + "Decimal"
_COUNTS = {
    _CONNECT + "Time": (sql.TIME, 1),
    _CONNECT + "Timestamp": (sql.TIMESTAMP, 1),
    **{
        _TIME + prefix + name: (of, per_ms)
        for prefix, per_ms in zip(("", "Micro", "Nano"), PER_MS.values(), strict=True)
        for name, of in (("Time", sql.TIME), ("Timestamp", sql.TIMESTAMP))
    },
}
ANY_SCALE = sql.DecimalType(76, 38)
_NAMED: dict[str, sql.SqlType] = {
    _CONNECT + "Date": sql.DATE,
    _TIME + "Date": sql.DATE,
    _TIME + "IsoDate": sql.DATE,
    _TIME + "IsoTime": sql.TIME,
    _TIME + "ZonedTime": sql.TIME,
    _TIME + "IsoTimestamp": sql.TIMESTAMP,
    _TIME + "ZonedTimestamp": sql.TIMESTAMP,
    "io.debezium.data.VariableScaleDecimal": ANY_SCALE,
    **{name: of for name, (of, _) in _COUNTS.items()},
}
_PLAIN: dict[str, sql.SqlType] = {
    **dict.fromkeys(("int8", "int16", "int32"), sql.INTEGER),
    **dict.fromkeys(("float", "double"), sql.DOUBLE),
    "int64": sql.BIGINT,
    "boolean": sql.BOOLEAN,
    "string": sql.STRING,
    "bytes": sql.BYTES,
}
# Below these, a count of microseconds would be as believable as one of milliseconds.
_SURELY_MICROS = {sql.TIME: 86_400_000, sql.TIMESTAMP: 10**13}
_SURELY_NOT_NANOS = 3 * 10**17
_INFINITE_MS = 9 * 10**15
_EPOCH = datetime.fromtimestamp(0, UTC)
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999

_MARK = "__debezium_unavailable_value"
_MARKS = (
    _MARK,
    b64encode(_MARK.encode()).decode(),
    f'{{"{_MARK}":"{_MARK}"}}',
    str(UUID(bytes=md5(_MARK.encode(), usedforsecurity=False).digest(), version=3)),
)
_NESTED_MARKS = (*([mark] for mark in _MARKS), list(_MARK.encode()), {_MARK: _MARK})


def is_unchanged(value: Any) -> bool:
    """Whether it stands for a large value that the database did not log. Each type has its mark."""
    return value in (_MARKS if type(value) is str else _NESTED_MARKS)


def fields_of(struct: ConnectSchema) -> tuple[sql.Field, ...]:
    return tuple(sql.Field(each["field"].upper(), _type_of(each)) for each in struct["fields"])


def _type_of(schema: ConnectSchema) -> sql.SqlType:
    if (name := schema.get("name", "")) == _DECIMAL:
        given = schema["parameters"]
        precision, scale = int(given.get("connect.decimal.precision", 64)), int(given["scale"])
        return declared_decimal(max(precision, scale) - min(scale, 0), max(scale, 0))
    if name in _NAMED:
        return _NAMED[name]
    match schema["type"]:
        case "array":
            return sql.ArrayType(_type_of(schema["items"]))
        case "map":
            return sql.MapType(sql.STRING, _type_of(schema["values"]))
        case "struct":
            return sql.StructType(fields_of(schema))
        case plain:
            return _PLAIN[plain]


def schema_of(of: sql.SqlType, names: Mapping[str, str], name: str = "") -> ConnectSchema:
    """For a value that a registry's schema has typed. `names` has logical types by field name."""
    match of:
        case sql.ArrayType(item):
            return {"type": "array", "items": schema_of(item, names, name)}
        case sql.MapType(_, value):
            return {"type": "map", "values": schema_of(value, names)}
        case sql.StructType(fields) if [field.name for field in fields] == ["scale", "value"]:
            return {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
        case sql.StructType(fields):
            inner = [
                {"field": f.name, **schema_of(f.type, names, names.get(f.name, ""))} for f in fields
            ]
            return {"type": "struct", "fields": inner}
        case sql.DecimalType(precision, scale):
            given = {"scale": scale, "connect.decimal.precision": precision}
            return {"type": "bytes", "name": _DECIMAL, "parameters": given}
    if of in (sql.DATE, sql.TIME, sql.TIMESTAMP):
        return {"type": "int64", "name": _CONNECT + of.name.capitalize()}
    return {"type": {v: k for k, v in _PLAIN.items()}[of], "name": name}


def describer(schema: ConnectSchema) -> Convert | None:
    """Makes a value of this schema describe itself. None if it does already."""
    name = schema.get("name", "")
    if name == _DECIMAL:
        scale = int(schema["parameters"]["scale"])
        return lambda v: {"scale": scale, "value": v} if type(v) is str else v
    if name in _COUNTS:
        per_ms = _COUNTS[name][1]
        return lambda v: {"per_ms": per_ms, "count": v} if type(v) is int else v
    if schema["type"] == "array" and (item := describer(schema["items"])):
        return lambda v: list(map(item, v)) if type(v) is list and not is_unchanged(v) else v
    inner = {f["field"]: d for f in schema.get("fields", ()) if (d := describer(f))}
    if not inner:
        return None
    return lambda v: v | {k: d(v[k]) for k, d in inner.items() if k in v} if type(v) is dict else v


def row_fitter(
    fields: Sequence[sql.Field], encodings: Mapping[str, str]
) -> Callable[[Mapping[str, Any]], sql.Row]:
    """Fits a database's row to some columns. It raises `Misfit`."""
    names = [field.name for field in fields]
    fitters = [_fitter(field.type, encodings.get(field.name)) for field in fields]

    def fit(row: Mapping[str, Any]) -> sql.Row:
        by_name = {name.upper(): value for name, value in row.items()} | dict(row)
        return each(names, fitters, map(by_name.get, names))

    return fit


def _fitter(wanted: sql.SqlType, encoding: str | None) -> Convert:
    if isinstance(wanted, sql.ArrayType):
        item, refuse = _fitter(wanted.item, encoding), fitter(wanted)
        return lambda value: list(map(item, value)) if type(value) is list else refuse(value)
    if wanted in (sql.DATE, sql.TIME, sql.TIMESTAMP):
        assert isinstance(wanted, sql.Primitive)
        return or_null(_time_fitter(wanted, PER_MS.get(encoding or "")))
    plain = fitter(wanted)
    scale = wanted.scale if isinstance(wanted, sql.DecimalType) and encoding != "STRING" else None
    is_scalar = isinstance(wanted, sql.Primitive | sql.DecimalType)

    def fit(value: Any) -> Any:
        if type(value) is str and scale is not None:
            value = {"scale": scale, "value": value}
        if type(value) is dict and is_scalar:
            match value:
                case {"scale": int(places), "value": str(unscaled)}:
                    value = decimal_from_bytes(_unscaled(unscaled), places)
                case {"per_ms": int(), "count": int(count)}:
                    value = count
        return plain(value)

    return fit


def _unscaled(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise misfit(text, "a decimal in base64; if it is text, say so in ENCODINGS") from None


def _time_fitter(wanted: sql.Primitive, declared: int | None) -> Convert:
    def fit(value: Any) -> int:
        match value:
            case {"per_ms": int(per_ms), "count": int(count)} if per_ms > 0:
                number = count // per_ms
            case str():
                number = _parsed(value, wanted)
            case int() if type(value) is int:
                number = value // (1 if wanted == sql.DATE else declared or _unit(value, wanted))
            case _:
                raise misfit(value, wanted)
        if wanted == sql.TIMESTAMP and abs(number) > _INFINITE_MS:
            return _LAST_MS if number > 0 else _FIRST_MS
        if number not in RANGES[wanted.name]:
            raise misfit(value, wanted)
        return number

    return fit


def _unit(count: int, wanted: sql.Primitive) -> int:
    """PostgreSQL's times are in microseconds unless the column asks for fewer digits."""
    size = abs(count)
    if 0 < size < _SURELY_MICROS[wanted] or _SURELY_NOT_NANOS < size < _INFINITE_MS * 1000:
        raise Misfit(f"the message has no schema to give the unit of {count}; name it in ENCODINGS")
    return 1000


def _parsed(text: str, wanted: sql.Primitive) -> int:
    if wanted == sql.TIMESTAMP and text in ("infinity", "-infinity"):
        return _FIRST_MS if text[0] == "-" else _LAST_MS
    try:
        if wanted == sql.DATE:
            return (date.fromisoformat(text.removesuffix("Z")) - _EPOCH.date()).days
        if wanted == sql.TIME:
            moment = datetime.combine(_EPOCH.date(), time.fromisoformat(text))
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        raise misfit(text, wanted) from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return (since % timedelta(days=1) if wanted == sql.TIME else since) // timedelta(milliseconds=1)
