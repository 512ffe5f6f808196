"""The messages that stand for one SQL value, and the files that need no registering."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from importlib import import_module
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tailrace import schema as sql
from tailrace.formats.codec import Convert, Misfit
from tailrace.formats.protobuf.parser import parse_file
from tailrace.formats.times import likely_unit
from tailrace.formats.values import RANGES, decimal_from_bytes, decimal_to_bytes

DECIMAL = "confluent.type.Decimal"
WRAPPERS_FILE = "google/protobuf/wrappers.proto"
DECIMAL_FILE = "confluent/type/decimal.proto"
META_FILE = "confluent/meta.proto"

_EPOCH = date(1970, 1, 1).toordinal()
_GOOGLE_FILE = re.compile(
    r"google/(protobuf/(?:any|api|descriptor|duration|empty|field_mask|source_context|struct"
    r"|timestamp|type|wrappers)|type/(?:calendar_period|color|date|datetime|dayofweek|decimal|expr"
    r"|fraction|interval|latlng|localized_text|money|month|phone_number|postal_address|quaternion"
    r"|timeofday))\.proto"
)
_FILES = {
    META_FILE: "package confluent;",
    DECIMAL_FILE: """package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    # Confluent's clients for other languages than Java have it under this name.
    "confluent/types/decimal.proto": f'import public "{DECIMAL_FILE}";',
}


class Known(NamedTuple):
    type: sql.SqlType
    file: str
    read: Convert
    write: Callable[[Any], dict[str, Any]]


def built_in(name: str) -> Any:
    """The descriptor of a file that any schema may import, or None."""
    if name in _FILES:
        return parse_file(name, f'syntax = "proto3"; {_FILES[name]}')[0]
    if found := _GOOGLE_FILE.fullmatch(name):
        module = import_module(f"google.{found[1].replace('/', '.')}_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return None


def decimal(declared: sql.DecimalType) -> Known:
    def write(value: Decimal) -> dict[str, Any]:
        unscaled = decimal_to_bytes(value, declared.scale)
        return {
            "value": unscaled,
            "precision": len(value.as_tuple().digits),
            "scale": declared.scale,
        }

    return Known(declared, DECIMAL_FILE, lambda m: decimal_from_bytes(m.value, m.scale), write)


def _read_timestamp(message: Any) -> int:
    millis: int = message.seconds * 1000 + message.nanos // 1_000_000
    if millis not in RANGES["TIMESTAMP"]:
        guess = likely_unit(message.seconds) or "it is past the years 1 to 9999"
        raise Misfit(f"{message.seconds} seconds is out of range for a TIMESTAMP: {guess}")
    return millis


def _write_timestamp(millis: int) -> dict[str, int]:
    return {"seconds": millis // 1000, "nanos": millis % 1000 * 1_000_000}


def _read_date(message: Any) -> int:
    try:
        return date(message.year, message.month, message.day).toordinal() - _EPOCH
    except ValueError:
        raise Misfit(f"{message.year}-{message.month}-{message.day} is not a date") from None


def _write_date(days: int) -> dict[str, int]:
    try:
        day = date.fromordinal(days + _EPOCH)
    except (ValueError, OverflowError):
        raise Misfit("Protobuf holds only dates in the years 1 to 9999") from None
    return {"year": day.year, "month": day.month, "day": day.day}


def _read_time(message: Any) -> int:
    seconds: int = message.hours * 3600 + message.minutes * 60 + message.seconds
    if not (0 <= seconds < 86_400 and 0 <= message.nanos < 10**9):
        raise Misfit(f"{message.hours}:{message.minutes}:{message.seconds} is not a time of day")
    return seconds * 1000 + int(message.nanos) // 1_000_000


def _write_time(millis: int) -> dict[str, int]:
    minutes, seconds = divmod(millis // 1000, 60)
    nanos = millis % 1000 * 1_000_000
    return {"hours": minutes // 60, "minutes": minutes % 60, "seconds": seconds, "nanos": nanos}


TIMES = {
    "google.protobuf.Timestamp": Known(
        sql.TIMESTAMP, "google/protobuf/timestamp.proto", _read_timestamp, _write_timestamp
    ),
    "google.type.Date": Known(sql.DATE, "google/type/date.proto", _read_date, _write_date),
    "google.type.TimeOfDay": Known(
        sql.TIME, "google/type/timeofday.proto", _read_time, _write_time
    ),
}
