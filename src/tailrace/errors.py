"""The kinds of error that Tailrace reports. Each says where, what, and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Position:
    """A place in a statement's text. Lines and columns count from 1."""

    line: int
    column: int
    length: int = 1


class TailraceError(Exception):
    """The base of every error that is meant for a user."""

    def __init__(
        self, message: str, *, hint: str | None = None, position: Position | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.position = position
        self.sql: str | None = None
        """The text that `position` points into. Whoever holds the text fills it in."""

    def __str__(self) -> str:
        lines = [self.message]
        if at := self.position:
            lines = [f"line {at.line}, column {at.column}: {self.message}"]
            lines += _excerpt(self.sql, at) if self.sql else []
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class Rejected(TailraceError):
    """The statement or request is wrong."""


class NotFound(Rejected):
    """It names something that does not exist."""


class LimitExceeded(Rejected):
    """It is past a stated limit of size, nesting, time or rate."""


class Refused(Rejected):
    """The brokers will not take a record, however often it is sent."""


class TooLargeForTopic(Refused, LimitExceeded):
    """A record, or its batch, is past the topic's limit."""


class Denied(Rejected):
    """The user's role or the SQL guard forbids it."""


class Unsupported(TailraceError):
    """It is valid in the dialect, but Tailrace does not do it."""


class BadRecord(TailraceError):
    """One message or value cannot be read or written. Its neighbours are unaffected."""


class Unavailable(TailraceError):
    """Something that we depend on is down or busy. The same call may work later."""


class Fenced(TailraceError):
    """Another owner has taken over this work, so whatever is uncommitted must be discarded."""


class ConfigError(TailraceError):
    """A setting, a port or a data directory cannot be used."""


class UnknownVersion(TailraceError):
    """Stored data has a format version that this release does not know."""

    def __init__(self, what: str, found: object, known: object) -> None:
        super().__init__(
            f"{what} has format version {found}, but this release reads version {known}",
            hint="run the release of Tailrace that wrote it, or a later one",
        )


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that gives the nearest of the known names, if one is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold()[:200], by_folded, n=1)
    return f"did you mean {by_folded[nearest[0]]}?" if nearest else None


def _excerpt(sql: str, at: Position) -> list[str]:
    lines = sql.split("\n")
    if not 1 <= at.line <= len(lines):
        return []
    start = max(0, at.column - 1 - _EXCERPT_WIDTH * 2 // 3)
    text = lines[at.line - 1].rstrip("\r").replace("\t", " ")[start : start + _EXCERPT_WIDTH]
    indent = at.column - 1 - start
    return [f"  {text}", "  " + " " * indent + "^" * max(1, min(at.length, len(text) - indent))]


def damaged_file(path: object, cause: object) -> ConfigError:
    hint = "restore the data directory from a backup, or start a replica with an empty one"
    return ConfigError(f"{path} is damaged: {cause}", hint=hint)
