"""Reads a WITH clause."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from tailrace.errors import Position, Rejected, did_you_mean
from tailrace.sql.statements import Property


class Options:
    def __init__(self, given: Iterable[Property], known: Collection[str]) -> None:
        self._given: dict[str, Property] = {}
        for each in given:
            if each.name not in known:
                raise Rejected(
                    f"this statement has no property {each.name}",
                    hint=did_you_mean(each.name, known),
                    position=each.position,
                )
            if each.name in self._given:
                raise Rejected(f"{each.name} is given twice", position=each.position)
            self._given[each.name] = each

    def __contains__(self, name: str) -> bool:
        return self.text(name) is not None

    def text(self, name: str) -> str | None:
        value = self._given[name].value.value if name in self._given else None
        return None if value is None else str(value)

    def number(self, name: str, least: int, most: int = 2**31 - 1) -> int | None:
        if (text := self.text(name)) is None:
            return None
        digits = text.removeprefix("-")
        if (
            digits.isascii()
            and digits.isdigit()
            and len(digits) < 20
            and least <= int(text) <= most
        ):
            return int(text)
        raise self.error(name, f"{name} must be a whole number from {least} to {most}")

    def flag(self, name: str) -> bool | None:
        if (text := self.text(name)) is None:
            return None
        if text.upper() not in ("TRUE", "FALSE"):
            raise self.error(name, f"{name} must be TRUE or FALSE")
        return text.upper() == "TRUE"

    def either(self, name: str, other: str) -> str | None:
        """The value of a property that can be given in two ways."""
        if name in self and other in self:
            raise self.error(other, f"give {name} or {other}, but not both")
        return self.text(name if name in self else other)

    def error(self, name: str, message: str, hint: str | None = None) -> Rejected:
        return Rejected(message, hint=hint, position=self._position(name))

    @contextmanager
    def blaming(self, *names: str) -> Iterator[None]:
        """Points any refusal at the first of these properties that was given."""
        try:
            yield
        except Rejected as error:
            error.position = next(filter(None, map(self._position, names)), None)
            error.sql = None
            raise

    def _position(self, name: str) -> Position | None:
        return self._given[name].position if name in self._given else None
