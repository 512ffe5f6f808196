"""One step of a plan, and the errors that both dialects give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tailrace.errors import Rejected
from tailrace.sql.script import Piece


@dataclass(frozen=True)
class Step:
    action: Literal["keep", "set", "await", "create", "alter", "replace", "terminate", "drop"]
    subject: str
    work: str | Callable[[], None] = ""
    """SQL, unless no statement does it. It may hold passwords, so it is never shown."""
    note: str = ""
    pauses_writes: bool = False


def no_definition(piece: Piece) -> Rejected:
    return Rejected(
        f"the statement at line {piece.origin.line} is no definition that can be applied",
        hint="a file has CREATE statements, INSERT INTO ... SELECT over streams, "
        "SET, USE, DEFINE and ASSERT",
    )


def defined_twice(name: object) -> Rejected:
    return Rejected(f"the file defines {name} twice")
