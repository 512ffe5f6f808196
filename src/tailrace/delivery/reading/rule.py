"""What it means for a value to fit a column's type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Raw

from tailrace.delivery.reading.reader import shown
from tailrace.formats.codec import Misfit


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
