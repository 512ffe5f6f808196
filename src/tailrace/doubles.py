"""Java's spelling of a double, which ksqlDB uses both in expressions and in records."""

import math
from decimal import Decimal


def double_text(value: float) -> str:
    """`Double.toString`: plain from 0.001 up to ten million, and otherwise like 1.5E10."""
    if 1e-3 <= abs(value) < 1e7 or value == 0:
        return repr(float(value))
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    shortest = Decimal(repr(abs(value)))
    digits = "".join(map(str, shortest.as_tuple().digits)).rstrip("0")
    return f"{'-' * (value < 0)}{digits[0]}.{digits[1:] or 0}E{shortest.adjusted()}"
