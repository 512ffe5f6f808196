"""Names of tables, and quoting for ClickHouse SQL."""

from typing import NamedTuple

HIDDEN = "_tailrace"
"""Our own database. Users see no database whose name starts with this."""

STREAMS = "streams"
"""The database through which ClickHouse SQL sees streams and tables of the ksqlDB dialect."""


def quote(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\0", "\\0") + "`"


def literal(value: str | bytes | bool | int | float) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0")
            return f"'{escaped}'"
        case bytes():
            return f"x'{value.hex()}'"
        case _:
            return repr(value)


def encode(text: str) -> bytes:
    """ClickHouse strings are bytes, so text keeps those that are not UTF-8 as surrogates."""
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class TableName(NamedTuple):
    database: str
    name: str

    @property
    def sql(self) -> str:
        return f"{quote(self.database)}.{quote(self.name)}"

    @property
    def hidden(self) -> bool:
        return self.database.startswith(HIDDEN)

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"
