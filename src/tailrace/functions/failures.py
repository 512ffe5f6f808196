"""Records the expressions that fail and so give NULL, for their query's status.

The record belongs to the thread, since a query runs in one and shares its functions with others.
"""

import threading
import time
from decimal import DecimalException

from tailrace.status import MAX_FAILED_EXPRESSIONS, FailedExpression

_MAX_REASON_LENGTH = 300


class _Failures(threading.local):
    def __init__(self) -> None:
        self.count = 0
        self.latest: dict[str, tuple[int, str]] = {}
        """For each expression, how often it failed and the last reason."""


_failures = _Failures()


def note_failure(expression: str, error: BaseException) -> None:
    """Generated code uses the result as the expression's value."""
    _failures.count += 1
    latest = _failures.latest
    if expression in latest or len(latest) < MAX_FAILED_EXPRESSIONS:
        count = latest[expression][0] if expression in latest else 0
        latest[expression] = count + 1, reason_of(error)[:_MAX_REASON_LENGTH]


def take_failures() -> tuple[int, list[FailedExpression]]:
    """How many there were in this thread since the last call, and a sample of them."""
    count, latest, now = _failures.count, _failures.latest, time.time_ns() // 1_000_000
    _failures.count, _failures.latest = 0, {}
    return count, [
        FailedExpression(expression, times, reason.encode(errors="replace").decode(), now)
        for expression, (times, reason) in latest.items()
    ]


def reason_of(error: BaseException) -> str:
    # Decimals have no limit on digits here, so their arithmetic fails only on a zero divisor.
    if isinstance(error, ZeroDivisionError | DecimalException):
        return "division by zero"
    return str(error) or type(error).__name__
