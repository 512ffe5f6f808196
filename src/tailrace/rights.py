"""Which tables and streams a user may read and write."""

import re
from dataclasses import dataclass

from tailrace.errors import Denied

STREAMS = "streams"
"""The database in which ClickHouse SQL and rights find the ksqlDB dialect's streams and tables."""

ANY = "*"
_PART = r"\*|\w+|`[^`]+`"
_GRANT = re.compile(rf"\s*(?:\*|({_PART})\.({_PART}))\s*(?:,|$)")

Grants = frozenset[tuple[str, str]]
"""Databases and names. A name may be `ANY`, and so may both."""


def read_grants(text: str) -> Grants:
    """From a list such as `sales.*, default.orders, streams.clicks`. Raises `ValueError`."""
    grants, at = set(), 0
    while at < len(text):
        found = _GRANT.match(text, at)
        if not found or "`*`" in found[0] or (found[1] == ANY and found[2] != ANY):
            raise ValueError(text[at:].partition(",")[0].strip())
        database, name = (found[1] or ANY).strip("`"), found[2] or ANY
        # As in ksqlDB's statements, a name without backticks is in upper case.
        name = name.upper() if database == STREAMS and name[0] != "`" else name.strip("`")
        grants.add((database, name))
        at = found.end()
    return frozenset(grants)


@dataclass(frozen=True)
class Rights:
    readable: Grants = frozenset({(ANY, ANY)})
    writable: Grants = frozenset()
    """What a user who is no admin may write. Whoever may write a table may read it too."""

    @property
    def limited(self) -> bool:
        """Whether there is anything that the user may not read."""
        return not self.reads(ANY, ANY)

    def reads(self, database: str, name: str) -> bool:
        """With `ANY` as the name, whether all of the database may be read."""
        return _covers(self.readable, database, name) or self.writes(database, name)

    def writes(self, database: str, name: str) -> bool:
        return _covers(self.writable, database, name)

    def sees(self, database: str) -> bool:
        """Whether anything in a database may be read."""
        return any(granted in (database, ANY) for granted, _ in self.readable | self.writable)

    def require_read(self, database: str, name: str) -> None:
        if not self.reads(database, name):
            raise lacking("read", f"{database}.{name}")

    def require_write(self, database: str, name: str) -> None:
        if not self.writes(database, name):
            raise lacking("write", f"{database}.{name}")

    def require_unlimited(self, action: str) -> None:
        if self.limited:
            raise Denied(f"only a user who may read everything can {action}")


def lacking(verb: str, what: str, hint: str | None = None) -> Denied:
    hint = hint or f"an operator can add it to the setting users.<name>.{verb}"
    return Denied(f"you have no right to {verb} {what[:300]}", hint=hint)


def _covers(grants: Grants, database: str, name: str) -> bool:
    return (ANY, ANY) in grants or (database, ANY) in grants or (database, name) in grants


READ_ALL = Rights()
