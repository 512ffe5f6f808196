"""JSON text to plain values and back. Fractions are decimals, so no digit is lost."""

from codecs import BOM_UTF8
from decimal import Decimal
from math import isfinite
from typing import Any

import msgspec

from tailrace.doubles import double_text
from tailrace.formats.codec import Misfit

loads = msgspec.json.Decoder(float_hook=Decimal).decode
dumps = msgspec.json.Encoder(decimal_format="number").encode


def parse(data: bytes) -> Any:
    try:
        return loads(data.removeprefix(BOM_UTF8))
    except msgspec.DecodeError as error:
        raise Misfit(str(error)) from None
    except ArithmeticError:
        raise Misfit("a number is out of range") from None


def with_finite_numbers(value: Any) -> Any:
    """Spells NaN and the infinities as strings. `dumps` alone would turn them into nulls."""
    match value:
        case float() if not isfinite(value):
            return double_text(value)
        case list() | tuple():
            return [with_finite_numbers(item) for item in value]
        case dict():
            return {key: with_finite_numbers(item) for key, item in value.items()}
        case _:
            return value
