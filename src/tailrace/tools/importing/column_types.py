"""Finds the ClickHouse type that holds every sampled value without loss.

Every scalar is Nullable. A sample cannot show that a field is always there, and a missing one must
not read as zero.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from tailrace.delivery.reading.rules import rule_for
from tailrace.formats.codec import Misfit
from tailrace.warehouse.names import quote
from tailrace.warehouse.staging.column_types import parse_type

TEXT = "Nullable(String)"

MAX_DEPTH = 5
MAX_MEMBERS = 50
_DOUBLE_DIGITS = 17
# Leading zeros and plus signs mark codes and telephone numbers, which are text.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,75})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_TIME = re.compile(
    r"[0-9]{4}(?:-[0-9]{2}-[0-9]{2}|/[0-9]{1,2}/[0-9]{1,2})"
    r"([T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,]([0-9]{1,9}))?)?"
    r" ?(?:Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_INTEGERS = {
    "Int64": range(-(2**63), 2**63),
    "UInt64": range(2**64),
    "Int128": range(-(2**127), 2**127),
    "Int256": range(-(2**255), 2**255),
}


def gather(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each field's values. Names that differ in case are one field, unless a record has both."""
    distinct: set[str] = set()
    for names in {tuple(record) for record in records}:
        distinct.update(name for name, n in Counter(map(str.casefold, names)).items() if n > 1)
    spellings: dict[str, str] = {}
    fields: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            folded = name.casefold()
            field = name if folded in distinct else spellings.setdefault(folded, name)
            fields.setdefault(field, []).append(value)
    return fields


def type_of(values: Iterable[Any], depth: int = 0) -> str:
    """Values of mixed kinds, and those nested too deeply, are kept as text."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {dict} and depth < MAX_DEPTH:
        return _object_type(present, depth + 1)
    if kinds == {list} and depth < MAX_DEPTH:
        return f"Array({type_of((item for items in present for item in items), depth + 1)})"
    if kinds == {bool}:
        return "Nullable(Bool)"
    if kinds == {str}:
        return _time_type(set(present))
    if kinds and all(issubclass(kind, int | float | Decimal | str) for kind in kinds):
        return _number_type([spelled(v) if isinstance(v, str) else v for v in present])
    return TEXT


def spelled(text: str) -> Any:
    """The number or truth value that a text spells, or else the text."""
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if number[1] or number[2] else int(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def is_name(name: str) -> bool:
    return 0 < len(name) <= 200 and name.isprintable()


def _object_type(objects: Sequence[Mapping[str, Any]], depth: int) -> str:
    members = gather(objects)
    if not members:
        return TEXT
    # Names that are many, or are not words, are data: more of them will come.
    if len(members) > MAX_MEMBERS or not all(map(_is_member, members)):
        return f"Map(String, {type_of((v for vs in members.values() for v in vs), depth)})"
    typed = (f"{quote(name)} {type_of(values, depth)}" for name, values in members.items())
    return f"Tuple({', '.join(typed)})"


def _is_member(name: str) -> bool:
    return is_name(name) and not name[0].isdigit() and "." not in name and name.lower() != "null"


def _number_type(numbers: Sequence[Any]) -> str:
    kinds = set(map(type, numbers))
    if kinds & {str, bool}:
        return TEXT
    if kinds == {int}:
        low, high = min(numbers), max(numbers)
        fitting = (name for name, span in _INTEGERS.items() if low in span and high in span)
        return f"Nullable({next(fitting, 'String')})"
    # The parser gives a float only for NaN and the infinities.
    finite = [number for number in numbers if not isinstance(number, float)]
    if all(map(_fits_double, finite)):
        return "Nullable(Float64)"
    whole = max(Decimal(number).adjusted() + 1 for number in finite)
    scale = max(0, *(-int(Decimal(number).as_tuple().exponent) for number in finite))
    return f"Nullable(Decimal(38, {scale}))" if whole + scale <= 38 and float not in kinds else TEXT


def _fits_double(number: int | Decimal) -> bool:
    if isinstance(number, int):
        return abs(number) <= 2**53
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return len(digits) <= _DOUBLE_DIGITS and abs(number.adjusted()) < 308


def _time_type(texts: set[str]) -> str:
    times = [time for text in texts if (time := _TIME.fullmatch(text))]
    if len(times) < len(texts):
        return TEXT
    digits = max(len(time[2] or "") for time in times)
    precision = next(step for step in (3, 6, 9) if digits <= step)
    kind = f"DateTime64({precision}, 'UTC')" if any(time[1] for time in times) else "Date32"
    fit = rule_for(parse_type(kind)).fit
    try:
        for text in texts:
            fit(text)
    except Misfit:
        return TEXT
    return f"Nullable({kind})"
