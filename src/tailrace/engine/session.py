"""What a client carries from one statement to the next."""

from dataclasses import dataclass, field
from typing import Any

from tailrace.errors import Denied
from tailrace.rights import READ_ALL, STREAMS, Rights


@dataclass
class Session:
    """SET, DEFINE and USE change it in place; a stateless client sends it back each time."""

    properties: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    database: str = "default"
    clickhouse_settings: dict[str, str] = field(default_factory=dict)
    user: str = ""
    after_command: int | None = None
    """A command that this node must have applied before it runs a statement."""
    read_only: bool = False
    """The user is no admin, and writes only what `rights` names."""
    rights: Rights = READ_ALL
    running_query_id: str = field(default="", repr=False, compare=False)
    """Of its latest ClickHouse statement, by which another thread can cancel that."""

    def require_admin(self, action: str) -> None:
        if self.read_only:
            role = "writer" if self.rights.writable else "read-only user"
            raise Denied(f"a {role} cannot {action}")

    def require_writer(self, action: str) -> None:
        if not self.rights.writable:
            self.require_admin(action)

    def require_write(self, stream: str, action: str) -> None:
        self.require_writer(action)
        if self.read_only:
            self.rights.require_write(STREAMS, stream)
