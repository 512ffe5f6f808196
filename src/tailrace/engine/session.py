"""What a client carries from one statement to the next."""

from dataclasses import dataclass, field
from typing import Any

from tailrace.errors import Denied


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
    running_query_id: str = field(default="", repr=False, compare=False)
    """Of its latest ClickHouse statement, by which another thread can cancel that."""

    def require_admin(self, action: str) -> None:
        if self.read_only:
            raise Denied(f"a read-only user cannot {action}")
