"""What it means for a value to fit a column, with the rules for numbers, dates and times."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import ROUND_FLOOR, Context, Decimal, InvalidOperation
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from msgspec import Meta, Raw

from tailrace.delivery.reading.reader import shown
from tailrace.formats.codec import Misfit
from tailrace.formats.times import COMPACT, EPOCH, likely_unit, parse_moment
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

# Years that every type holds, and days that every year has.
_CLEAN_DAY = (
    r"(?:20[0-9][0-9]|19[89][0-9]|197[1-9])-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_CLEAN_TIME = (
    _CLEAN_DAY + r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,9})?"
    r"(?:Z|[-+](?:0[0-9]|1[0-4]):[0-5][0-9])?"
)
_UINT32_MAX = 2**32 - 1
# A larger count of seconds would be past the year 5000, so it must be of some smaller unit.
_MAX_SECONDS = 10**11
# 1970 to 2099 as a spreadsheet's serials. As seconds, they would all be on 1 January 1970.
SPREADSHEET_DAYS = range(25569, 73051)
_NOT_ISO = "write it as ISO 8601, such as 2024-01-31T09:30:00Z, or as seconds since 1970"


@dataclass(frozen=True)
class Rule:
    """Which values ClickHouse reads exactly as they are, and what to do about the others."""

    clean_json: Any
    """A msgspec type that admits only such JSON values."""
    clean_text: str | None
    """A pattern that matches only such fields of CSV or TSV. None admits any text."""
    fit: Callable[[Any], Any]
    """Gives the clean form of any value but None. Raises `Misfit`."""
    for_null: Any = None
    """What to write for a null that ClickHouse would turn into an invalid value."""
    takes_counts: bool = False
    """Whether it takes a date or a time as the number that was written."""

    @property
    def clean_or_null(self) -> Any:
        keep = self.clean_json is Raw or self.for_null is not None
        return self.clean_json if keep else self.clean_json | None


def matching(pattern: str) -> Any:
    """The msgspec type of the strings that match a pattern."""
    return Annotated[str, Meta(pattern=rf"\A(?:{pattern})\Z")]


def unfit(value: object, what: object, why: str = "") -> Exception:
    return Misfit(f"{shown(value)} does not fit {what}" + (f": {why}" if why else ""))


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


def date_rule(kind: ColumnType) -> Rule:
    first, last = (
        (date(1970, 1, 1), date(2149, 6, 6)) if kind.name == "Date" else (date.min, date.max)
    )

    def fit(value: Any) -> str:
        try:
            moment = _written(value)[0] if _is_written(value) else _day_number(value)
        except (ValueError, OverflowError):
            why = _unit_of(value) or "write a real date as YYYY-MM-DD"
            raise unfit(value, kind, why) from None
        if moment.time() != time():
            raise unfit(value, kind, "it has a time of day")
        if not first <= moment.date() <= last:
            raise unfit(value, kind, f"the range is {first} to {last}")
        return moment.date().isoformat()

    return Rule(matching(_CLEAN_DAY), _CLEAN_DAY, fit)


def time_rule(kind: ColumnType) -> Rule:
    """Digits past the column's precision are dropped, as a float drops them."""
    wide = kind.name == "DateTime64"
    precision = kind.number(0) if wide else 0
    zone = ZoneInfo(kind.arguments[-1].name) if len(kind.arguments) > wide else None
    low, high = _range(precision) if wide else (0, _UINT32_MAX)

    def fit(value: Any) -> str:
        try:
            moment, fraction = _written(value) if _is_written(value) else _counted(value, precision)
            moment = _in_utc(moment, zone)
        except ValueError:
            raise unfit(value, kind, _NOT_ISO) from None
        except OverflowError:
            raise unfit(value, kind, _unit_of(value) or "it is out of range") from None
        if not low <= moment.timestamp() <= high:
            raise unfit(value, kind, "it is out of range")
        digits = f".{fraction[:precision]}" if fraction[:precision] else ""
        return f"{moment.replace(tzinfo=None).isoformat(timespec='seconds')}{digits}Z"

    seconds = Annotated[float, Meta(ge=0, le=_UINT32_MAX)]
    counted = "[1-3][0-9]{9}" + (r"(?:\.[0-9]{1,9})?" if wide else "")
    counted += "|1[0-9]{12}" if precision == 3 else ""
    return Rule(seconds | matching(_CLEAN_TIME), f"{_CLEAN_TIME}|{counted}", fit)


def clean_ticks(kind: ColumnType) -> Any:
    """The clean JSON values of a time when ClickHouse takes numbers for ticks, not for seconds."""
    scale = 10 ** kind.number(0) if kind.name == "DateTime64" else 1
    low = max(_MAX_SECONDS, _MAX_SECONDS // 1000 * scale) if scale > 1 else 0
    return Annotated[int, Meta(ge=low, le=max(low, _UINT32_MAX * scale))] | matching(_CLEAN_TIME)


def _range(precision: int) -> tuple[int, int]:
    ticks = (2**63 - 1) // 10**precision - 1
    return -ticks, ticks


def _is_written(value: Any) -> bool:
    if isinstance(value, str):
        return number_of(value) is None or bool(COMPACT.fullmatch(value.strip()))
    return isinstance(value, date)


def _written(value: str | date) -> tuple[datetime, str]:
    """A time to the second, and the digits of its fraction."""
    return parse_moment(value if isinstance(value, str) else value.isoformat())


def _counted(value: Any, precision: int) -> tuple[datetime, str]:
    """Seconds since the epoch, or ticks of the column's own precision."""
    if isinstance(value, bool) or (number := number_of(value)) is None:
        raise ValueError
    if number.adjusted() > 20:
        raise OverflowError
    if isinstance(value, str) and "." in value and int(number) in SPREADSHEET_DAYS:
        raise ValueError
    if abs(number) >= _MAX_SECONDS:
        number = number.scaleb(-precision)
        # Milliseconds that were taken for microseconds would fall in January 1970.
        if not _MAX_SECONDS // 1000 <= abs(number) < _MAX_SECONDS:
            raise OverflowError
    whole = number.to_integral_value(ROUND_FLOOR)
    nanos = int((number - whole) * Decimal(10**9))
    return EPOCH + timedelta(seconds=int(whole)), f"{nanos:09}"


def _unit_of(value: Any) -> str | None:
    return likely_unit(number) if (number := number_of(value)) else None


def _day_number(value: Any) -> datetime:
    number = number_of(value)
    # As text, it is as likely to be a spreadsheet's serial, which counts from 1900.
    if isinstance(value, bool | str) or number is None or number.adjusted() > 6 or number % 1:
        raise ValueError
    return EPOCH + timedelta(days=int(number))


def _in_utc(moment: datetime, zone: tzinfo | None) -> datetime:
    """A time with no zone is in the column's zone, or else in the server's."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
