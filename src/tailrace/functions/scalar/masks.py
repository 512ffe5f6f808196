"""Hides text by replacing each character with one that stands for its kind."""

from collections.abc import Callable
from unicodedata import category

from tailrace.functions.family import Family
from tailrace.functions.java.utf16 import by_units
from tailrace.functions.signatures import Pattern
from tailrace.schema import INTEGER, STRING

family = Family("STRING")

Mask = str | None
_MASKS: list[Pattern] = [STRING] * 4


@family.function([STRING, *_MASKS], STRING, takes_nulls=True)
@by_units
def mask(
    text: str | None, upper: Mask = "X", lower: Mask = "x", digit: Mask = "n", other: Mask = "-"
) -> str | None:
    """The text with X for each capital, x for each small letter, n for each digit and - for all
    else. Other characters may be given, and a NULL one leaves its kind of character as it is."""
    return None if text is None else _masked(text, upper, lower, digit, other)


def _masked(text: str, upper: Mask, lower: Mask, digit: Mask, other: Mask) -> str | None:
    if any(each is not None and len(each) != 1 for each in (upper, lower, digit, other)):
        return None
    masks = {"Lu": upper, "Ll": lower, "Nd": digit}
    return "".join([masks.get(category(each), other) or each for each in text])


def _declare(name: str, part: str, hidden: Callable[[int, int], tuple[int, int]]) -> None:
    """`hidden` gives the start and end of what to mask, from the count and the text's length."""

    @family.function(
        [STRING, INTEGER, *_MASKS],
        STRING,
        name=name,
        description=f"MASK, {part}.",
        takes_nulls=True,
    )
    @by_units
    def mask_part(
        text: str | None,
        count: int | None,
        upper: Mask = "X",
        lower: Mask = "x",
        digit: Mask = "n",
        other: Mask = "-",
    ) -> str | None:
        if text is None or count is None or count < 0:
            return None
        start, end = hidden(min(count, len(text)), len(text))
        masked = _masked(text[start:end], upper, lower, digit, other)
        return None if masked is None else text[:start] + masked + text[end:]


_declare("MASK_LEFT", "of only the first characters", lambda n, size: (0, n))
_declare("MASK_RIGHT", "of only the last characters", lambda n, size: (size - n, size))
_declare("MASK_KEEP_LEFT", "of all but the first characters", lambda n, size: (n, size))
_declare("MASK_KEEP_RIGHT", "of all but the last characters", lambda n, size: (0, size - n))
