"""The rule of each column type, with the rules for strings and for types that hold others."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date, time
from ipaddress import IPv4Address, IPv6Address, ip_address
from types import GenericAlias
from typing import Any, Literal
from uuid import UUID

import msgspec
from msgspec import Raw

from tailrace.delivery.reading.scalars import (
    Rule,
    WrittenNumber,
    bool_rule,
    date_rule,
    decimal_rule,
    float_rule,
    integer_rule,
    matching,
    time_rule,
    unfit,
)
from tailrace.formats.avro.resolution import Resolved
from tailrace.formats.codec import Misfit
from tailrace.formats.values import Temporal
from tailrace.warehouse.staging.column_types import ColumnType

NEVER = "(?!)"
"""The pattern of a type that has no clean text."""

_UNPRINTABLE = re.compile(rb'[\x00-\x1f"\\]')
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"


def _as_json(value: object) -> object:
    if isinstance(value, Temporal):
        return value.resolve()
    return Raw(str(value)) if isinstance(value, WrittenNumber) else str(value)


encode_json = msgspec.json.Encoder(decimal_format="number", enc_hook=_as_json).encode


def rule_for(kind: ColumnType) -> Rule:
    core = kind.core
    bounds = core.integer_range
    rule = integer_rule(core, *bounds) if bounds else _RULES.get(core.name, _unchecked_rule)(core)
    if not kind.nullable:
        return rule
    if bounds or core.name in ("Float32", "Float64", "BFloat16", "Decimal"):
        return replace(rule, fit=lambda value: None if value == "" else rule.fit(value))
    return replace(rule, for_null=None)


def fit_inside(name: object, rule: Rule, value: Any) -> Any:
    try:
        if type(value) is Temporal:
            value = value.count if rule.takes_counts else value.resolve()
        return rule.for_null if value is None else rule.fit(value)
    except Misfit as error:
        raise error.inside(str(name)) from None


def _unchecked_rule(kind: ColumnType) -> Rule:
    """For JSON, Variant and the like, which ClickHouse judges alone."""
    return Rule(Raw, None, lambda value: value)


def _string_rule(kind: ColumnType) -> Rule:
    return Rule(Raw, None, _fit_string)


def _fit_string(value: Any) -> str | Raw:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        # ClickHouse takes any bytes inside a JSON string.
        return Raw(b'"%b"' % _UNPRINTABLE.sub(lambda byte: rb"\u%04x" % ord(byte[0]), value))
    if isinstance(value, dict | list | bool):
        return encode_json(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _fixed_string_rule(kind: ColumnType) -> Rule:
    size = kind.number(0)

    def fit(value: Any) -> str | Raw:
        text = _fit_string(value)
        if len(value if isinstance(value, bytes) else str(text).encode()) > size:
            raise unfit(value, kind, "it is too long")
        return text

    text = f"[0-9A-Za-z]{{1,{size}}}"
    return Rule(matching(text), text, fit)


def _enum_rule(kind: ColumnType) -> Rule:
    names = {member.name: member.label or "" for member in kind.arguments}
    labels = tuple(names.values())
    names |= {label: label for label in labels}

    def fit(value: Any) -> str:
        if (name := names.get(str(value))) is None:
            raise unfit(value, kind, f"it is none of {', '.join(labels[:10])}")
        return name

    plain = [label for label in labels if label.isascii() and label.isidentifier()]
    return Rule(Literal[labels], "|".join(plain) or NEVER, fit, for_null=labels[0])


def _parsed_rule(pattern: str, parse: Callable[[Any], object]) -> Callable[[ColumnType], Rule]:
    def rule(kind: ColumnType) -> Rule:
        def fit(value: Any) -> str:
            try:
                return str(parse(str(value).strip()))
            except ValueError:
                raise unfit(value, kind) from None

        return Rule(matching(pattern), pattern, fit)

    return rule


def _ipv6(text: str) -> IPv6Address:
    address = ip_address(text)
    return address if isinstance(address, IPv6Address) else IPv6Address(f"::ffff:{address}")


def _array_rule(kind: ColumnType) -> Rule:
    item = rule_for(kind.arguments[0])

    def fit(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise unfit(value, kind, "it is not an array")
        return [fit_inside(at, item, element) for at, element in enumerate(value, 1)]

    return Rule(GenericAlias(list, item.clean_or_null), NEVER, fit)


def _map_rule(kind: ColumnType) -> Rule:
    key, item = map(rule_for, kind.arguments)

    def fit(value: Any) -> dict[str, Any]:
        if isinstance(value, list) and all(map(_is_entry, value)):
            value = {entry["key"]: entry.get("value") for entry in value}
        if not isinstance(value, dict):
            raise unfit(value, kind, "it is not an object")
        return {
            str(_fit_string(key.fit(name))): fit_inside(name, item, element)
            for name, element in value.items()
        }

    names = str if key.clean_text is None else matching(key.clean_text)
    return Rule(GenericAlias(dict, (names, item.clean_or_null)), NEVER, fit)


def _is_entry(item: Any) -> bool:
    """Streams, like ksqlDB and Kafka Connect, write a map as an array of these."""
    has_key = isinstance(item, dict) and isinstance(item.get("key"), str | int)
    return has_key and item.keys() <= {"key", "value"}


def _tuple_rule(kind: ColumnType) -> Rule:
    rules = [rule_for(element) for element in kind.arguments]
    labels = [element.label for element in kind.arguments if element.label]

    def fit(value: Any) -> list[Any] | dict[str, Any]:
        if labels and isinstance(value, dict):
            value = value.implied | value if isinstance(value, Resolved) else value
            folded = {str(name).casefold(): element for name, element in value.items()}
            value = [value.get(label, folded.get(label.casefold())) for label in labels]
        if not isinstance(value, list) or len(value) != len(rules):
            raise unfit(value, kind, f"it does not have {len(rules)} elements")
        names = labels or range(1, len(rules) + 1)
        fitted = list(map(fit_inside, names, rules, value))
        return dict(zip(labels, fitted, strict=True)) if labels else fitted

    holds_enum = any(rule.for_null is not None for rule in rules)
    for_null = fit([None] * len(rules)) if holds_enum else None
    types = [rule.clean_or_null for rule in rules]
    if not labels:
        return Rule(GenericAlias(tuple, tuple(types)), NEVER, fit, for_null)
    # ClickHouse fills a missing element with zeros, which an enum inside it may not have.
    return Rule(
        object_type(dict(zip(labels, types, strict=True)), not holds_enum), NEVER, fit, for_null
    )


def object_type(fields: dict[str, Any], optional: bool = True) -> Any:
    """The msgspec type of an object that may have these fields, and no others."""
    # msgspec cannot name a field that needs escaping, so such a field counts as unknown.
    plain = [name for name in fields if not _UNPRINTABLE.search(name.encode(errors="replace"))]
    names = {f"f{at}": name for at, name in enumerate(plain)}
    return msgspec.defstruct(
        "Clean",
        [
            (attribute, fields[name], None if optional else msgspec.NODEFAULT)
            for attribute, name in names.items()
        ],
        rename=names,
        forbid_unknown_fields=True,
        gc=False,
    )


_RULES: dict[str, Callable[[ColumnType], Rule]] = {
    **dict.fromkeys(("Float32", "Float64", "BFloat16"), float_rule),
    **dict.fromkeys(("Date", "Date32"), date_rule),
    **dict.fromkeys(("DateTime", "DateTime64"), time_rule),
    **dict.fromkeys(("Enum8", "Enum16"), _enum_rule),
    "Decimal": decimal_rule,
    "Bool": bool_rule,
    "String": _string_rule,
    "FixedString": _fixed_string_rule,
    "UUID": _parsed_rule("[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", UUID),
    "IPv4": _parsed_rule(rf"{_OCTET}(?:\.{_OCTET}){{3}}", IPv4Address),
    "IPv6": _parsed_rule("[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){7}", _ipv6),
    "Array": _array_rule,
    "Map": _map_rule,
    "Tuple": _tuple_rule,
}
