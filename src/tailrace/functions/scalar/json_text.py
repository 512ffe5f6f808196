"""Functions of strings that hold JSON. Numbers keep their digits, as they never become floats."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from tailrace.doubles import double_text
from tailrace.functions import casts
from tailrace.functions.family import Family
from tailrace.functions.java.utf16 import whole
from tailrace.functions.signatures import ANY, Checked
from tailrace.functions.widening import TIMES
from tailrace.schema import (
    BOOLEAN,
    BYTES,
    INTEGER,
    STRING,
    ArrayType,
    MapType,
    SqlType,
    StructType,
)

family = Family("JSON")

_BLANKS = " \t\n\r"
_STEP = re.compile(r"""\.([^.\[]+)|\.?\[(?:(-?\w+)|"([^"]*)"|'([^']*)')\]""")


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)
_quoted = json.JSONEncoder(ensure_ascii=False).encode


@lru_cache(maxsize=1)  # A query often takes several fields from one document.
def _read(text: str) -> Any:
    """As in ksqlDB, whatever follows a whole object or array is ignored."""
    text = text.lstrip(_BLANKS)
    return _DECODER.raw_decode(text)[0] if text.startswith(("{", "[")) else _DECODER.decode(text)


def _written(value: Any) -> str:
    match value:
        case dict():
            return "{" + ",".join([f"{_written(k)}:{_written(v)}" for k, v in value.items()]) + "}"
        case list():
            return f"[{','.join(map(_written, value))}]"
        case Decimal():
            return str(value)
        case float():
            return double_text(value) if math.isfinite(value) else f'"{double_text(value)}"'
    return whole(_quoted(value))


def _as_text(value: Any) -> str:
    return whole(value) if isinstance(value, str) else _written(value)


@lru_cache(maxsize=256)
def _steps(path: str) -> list[str]:
    found = list(_STEP.finditer(path, 1))
    if "$" + "".join(step[0] for step in found) != path:
        raise ValueError(f"{path!r} is not a path like $.orders[0].price")
    return [step[step.lastindex or 0] for step in found]


@family.function([STRING, Checked(_steps)], STRING)
def extractjsonfield(json: str, path: str) -> str | None:
    """What a path such as `$.orders[0].price` leads to, as text. NULL if there is nothing."""
    value = _read(json)
    for step in _steps(path):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return _as_text(value)


@family.function([STRING], BOOLEAN, takes_nulls=True)
def is_json_string(text: str | None) -> bool:
    """Whether the text is one JSON value."""
    try:
        _DECODER.decode(text or "")
    except (ValueError, ArithmeticError, RecursionError):
        return False
    return True


@family.function([STRING, ANY], BOOLEAN, takes_nulls=True)
def json_array_contains(json: str | None, value: Any) -> bool:
    """Whether the text is a JSON array that has the value as an item."""
    try:
        items = _read(json or "")
    except ValueError:
        return False
    if not isinstance(items, list):
        return False
    if isinstance(value, float):
        items = [float(item) for item in items if isinstance(item, Decimal)]
    return any(type(item) is type(value) and item == value for item in items)


@family.function([STRING], INTEGER)
def json_array_length(json: str) -> int | None:
    """The number of items of a JSON array. NULL for other JSON."""
    items = _read(json)
    return len(items) if isinstance(items, list) else None


@family.function([STRING], ArrayType(STRING))
def json_items(json: str) -> list[str] | None:
    """Each item of a JSON array, as JSON."""
    items = _read(json)
    return list(map(_written, items)) if isinstance(items, list) else None


@family.function([STRING], ArrayType(STRING))
def json_keys(json: str) -> list[str] | None:
    """The keys of a JSON object. NULL for other JSON."""
    fields = _read(json)
    return list(map(whole, fields)) if isinstance(fields, dict) else None


@family.function([STRING], MapType(STRING, STRING))
def json_records(json: str) -> dict[str, str] | None:
    """A JSON object as a map. A value that is not a string stays JSON."""
    fields = _read(json)
    if not isinstance(fields, dict):
        return None
    return {whole(key): _as_text(value) for key, value in fields.items()}


@family.function([STRING, STRING], STRING)
def json_concat(json: str, *others: str) -> str:
    """Merges JSON objects, the later key winning. If any is not an object it joins arrays, and
    whatever is not an array is one item."""
    values = [_read(each) for each in (json, *others)]
    if all(isinstance(value, dict) for value in values):
        return _written({key: item for value in values for key, item in value.items()})
    return _written(
        [i for value in values for i in (value if isinstance(value, list) else [value])]
    )


@family.function([ANY], STRING, takes_nulls=True)
def to_json_string(value: Any, *, types: Sequence[SqlType]) -> str:
    """Any value as JSON, with keys in order. Times are written as by CAST, and bytes in base64."""
    return _written(None if value is None else _plain(types[0])(value))


@lru_cache(maxsize=256)
def _plain(type: SqlType) -> casts.Conversion:
    match type:
        case ArrayType(item):
            return casts.for_items(_plain(item))
        case MapType(key, value):
            convert = casts.for_entries(casts.text_of(key), _plain(value))
            return lambda entries: dict(sorted(convert(entries).items()))
        case StructType(fields):
            ordered = sorted(fields, key=lambda field: field.name)
            return casts.for_fields({field.name: _plain(field.type) for field in ordered})
    if type == BYTES:
        return lambda data: b64encode(data).decode()
    return casts.text_of(type) if type in TIMES else casts.unchanged
