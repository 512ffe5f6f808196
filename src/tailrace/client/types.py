"""Reads the type names of both dialects, and turns JSON values into Python's."""

import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

_TOKEN = re.compile(r"`(?:``|\\.|[^`\\])*`|'(?:\\.|[^'\\])*'|[\w.]+|\S")
_TRANSPARENT = {"NULLABLE", "LOWCARDINALITY", "SIMPLEAGGREGATEFUNCTION"}
_INTEGER = re.compile(r"U?INT\d+|INTEGER|BIGINT")
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "DOUBLE": float,
    "FLOAT32": float,
    "FLOAT64": float,
    "BYTES": b64decode,
    "DATE": date.fromisoformat,
    "DATE32": date.fromisoformat,
    "TIME": time.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
}


@dataclass(frozen=True)
class Type:
    name: str
    """In upper case. A number or a quoted string among the arguments is a name too."""
    arguments: tuple["Type", ...] = ()
    label: str | None = None
    """The field's name, inside a struct or a named tuple."""
    text: str = ""

    @property
    def zone(self) -> str | None:
        quoted = (each.text.strip("'") for each in self.arguments if each.text.startswith("'"))
        return next(quoted, None)


@lru_cache(maxsize=1024)
def parse(text: str) -> Type:
    tokens = _TOKEN.findall(text)[::-1]
    return _type(tokens) if tokens else Type("")


def _type(tokens: list[str]) -> Type:
    label, text = None, tokens.pop()
    if tokens and tokens[-1][0].isalpha():
        label, text = _unquoted(text), tokens.pop()
    arguments = []
    if tokens and tokens[-1] in "(<":
        while tokens and tokens.pop() not in ")>":
            if tokens and tokens[-1] not in ")>":
                arguments.append(_type(tokens))
            # An enum's member has a value after its name.
            while tokens and tokens[-1] not in ",)>":
                tokens.pop()
    if text.upper() in _TRANSPARENT and arguments:
        inner = arguments[-1]
        return Type(inner.name, inner.arguments, label, inner.text)
    return Type(text.upper(), tuple(arguments), label, text)


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def reader(kind: Type) -> Callable[[Any], Any]:
    """A function from a JSON value of this type, or None, to its Python value."""
    read = _reader(kind)

    def nullable(value: Any) -> Any:
        try:
            return None if value is None else read(value)
        except ValueError:
            # Such as a year past 9999, which Python cannot hold: it stays text.
            return value

    return nullable


def _reader(kind: Type) -> Callable[[Any], Any]:
    if _INTEGER.fullmatch(kind.name):
        return int
    if kind.name == "DECIMAL":
        return Decimal
    if kind.name in ("DATETIME", "DATETIME64"):
        zone = ZoneInfo(kind.zone) if kind.zone else None
        return lambda text: datetime.fromisoformat(text).replace(tzinfo=zone)
    if kind.name in _SCALARS:
        return _SCALARS[kind.name]
    parts = [reader(argument) for argument in kind.arguments]
    if kind.name == "ARRAY":
        return lambda items: list(map(parts[0], items))
    if kind.name == "MAP":
        return lambda pairs: {parts[0](key): parts[1](value) for key, value in pairs.items()}
    if kind.name in ("STRUCT", "TUPLE"):
        return lambda fields: _fields(parts, fields)
    return lambda value: value


def _fields(parts: list[Callable[[Any], Any]], fields: Any) -> object:
    if isinstance(fields, dict):
        pairs = zip(parts, fields.items(), strict=True)
        return {name: read(value) for read, (name, value) in pairs}
    return tuple(read(value) for read, value in zip(parts, fields, strict=True))
