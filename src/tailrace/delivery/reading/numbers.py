"""Rules for integers, floats, decimals and booleans."""

import math
import re
from decimal import Context, Decimal, InvalidOperation
from typing import Annotated, Any

from msgspec import Meta

from tailrace.delivery.reading.rule import Rule, matching, unfit
from tailrace.warehouse.staging.column_types import ColumnType

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,6})?")
_NOT_FINITE = re.compile(r"[-+]?(?:inf|infinity|nan)", re.IGNORECASE)
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_FLOAT32_MAX = 3.4028235e38
_INT64_MAX = 2**63 - 1
# The widest type has 78 digits. Anything longer is refused before it is expanded.
_MAX_DIGITS = 80
_WIDE = Context(prec=2 * _MAX_DIGITS)


class WrittenNumber(Decimal):
    """A number from JSON. A String column takes it as it was written."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def number_of(value: Any) -> Decimal | None:
    """The finite number that a value is or spells."""
    if isinstance(value, str):
        value = value.strip()
        if not _NUMBER.fullmatch(value):
            return None
    elif isinstance(value, float):
        value = repr(value)
    elif not isinstance(value, int | Decimal):
        return None
    try:
        number = Decimal(value)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def integer_rule(kind: ColumnType, low: int, high: int) -> Rule:
    def fit(value: Any) -> int:
        number = value if type(value) is int else number_of(value)
        if number is None:
            raise unfit(value, kind, "it is not a plain number")
        if not low <= number <= high:
            raise unfit(value, kind, f"the range is {low} to {high}")
        if int(number) != number:
            raise unfit(value, kind, "it has a fraction")
        return int(number)

    text = ("-?" if low else "") + _digits_up_to(high)
    # msgspec takes no bounds past 64 signed bits.
    bounds = Meta(ge=max(low, -_INT64_MAX), le=min(high, _INT64_MAX))
    return Rule(Annotated[int, bounds] | matching(text), text, fit, takes_counts=True)


def _digits_up_to(high: int) -> str:
    """A short pattern for most of the numbers up to `high`, and for none above it."""
    digits = str(high)
    shorter = f"[0-9]{{1,{len(digits) - 1}}}"
    return f"(?:{shorter}|[0-{int(digits[0]) - 1}][0-9]{{{len(digits) - 1}}})"


def float_rule(kind: ColumnType) -> Rule:
    narrow = kind.name != "Float64"

    def fit(value: Any) -> float | str:
        if (number := number_of(value)) is None:
            if isinstance(value, str | float) and _NOT_FINITE.fullmatch(str(value).strip()):
                return str(float(value))
            raise unfit(value, kind, "it is not a plain number")
        result = float(number)
        if math.isinf(result) or (narrow and abs(result) > _FLOAT32_MAX):
            raise unfit(value, kind, "it is too large")
        return result

    text = r"-?[0-9]{1,28}(?:\.[0-9]+)?(?:[eE][-+]?0?[0-9])?"
    clean: Any = Annotated[float, Meta(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)] if narrow else float
    return Rule(clean | matching(text), text, fit)


class Checked:
    """Stands, in a msgspec type, for the values that `admit` does not raise on."""

    @staticmethod
    def admit(value: Any) -> None:
        raise NotImplementedError


def decimal_rule(kind: ColumnType) -> Rule:
    precision, scale = kind.number(0), kind.number(1)
    step = Decimal(1).scaleb(-scale)
    whole = f"[0-9]{{1,{precision - scale}}}" if precision > scale else "0"
    text = f"-?{whole}" + (rf"(?:\.[0-9]{{1,{scale}}})?" if scale else "")
    is_clean = re.compile(text).fullmatch

    def fit(value: Any) -> str:
        if (number := number_of(value)) is None:
            raise unfit(value, kind, "it is not a plain number")
        if number and number.adjusted() >= precision - scale:
            raise unfit(value, kind, "it is too large")
        if (exact := number.quantize(step, context=_WIDE)) != number:
            raise unfit(value, kind, f"it has more than {scale} decimal places")
        return f"{exact:f}"

    class CleanDecimal(Checked):
        @staticmethod
        def admit(value: Any) -> None:
            if not is_clean(str(value)):
                raise ValueError

    return Rule(CleanDecimal, text, fit)


def bool_rule(kind: ColumnType) -> Rule:
    def fit(value: Any) -> bool:
        if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
            raise unfit(value, kind)
        return truth

    return Rule(bool | Annotated[int, Meta(ge=0, le=1)], "true|false|[01]", fit)
