"""What a client's statements share, and what comes with one of them."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tailrace.rights import READ_ALL, Rights
from tailrace.warehouse.store import Connection, SettingValue


def is_on(value: SettingValue) -> bool:
    return str(value).lower() not in ("0", "false", "")


@dataclass
class Session:
    """Runs one statement at a time. USE and SET change it."""

    database: str = "default"
    settings: dict[str, SettingValue] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    """Values of `{name:Type}`, escaped as in TabSeparated."""
    read_only: bool = False
    """The user is no admin, and writes only what `rights` names."""
    user: str = "default"
    rights: Rights = READ_ALL
    connection: Connection | None = field(default=None, repr=False)
    """Kept from the first temporary table on, since those live in it."""

    @property
    def temporary(self) -> frozenset[str]:
        """The names of its temporary tables."""
        listed = self.connection.rows("SHOW TEMPORARY TABLES") if self.connection else []
        return frozenset(name for (name,) in listed)

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            self.connection = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """Holds for one statement, on top of its session."""

    query_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    default_format: str = "TabSeparated"
    native_revision: int = 0
    """Of the Native format, if the result is in it."""
    database: str | None = None
    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)
    read_only: bool = False
    admitted: bool = False
    """Another node, or the command log, has accepted it, so a busy node does not refuse it."""
    data: Iterable[bytes] = ()
    """An INSERT's data, which continues any in the statement's own text."""
    warnings: list[str] = field(default_factory=list)
    """The statement adds what its reader should know, such as records that it passed over."""
