"""Has the optional C module read and write Avro and Protobuf records of only scalar fields.

It calls the Python function that it stands in for whenever a record is at all unusual.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from struct import Struct
from types import MethodType
from typing import Any, Literal, NamedTuple, TypeVar, cast

from tailrace import native
from tailrace.formats.codec import Convert
from tailrace.formats.values import RANGES
from tailrace.schema import Row

Function = TypeVar("Function", bound=Callable[[Any], Any])

module = native.load("tailrace.formats._flat")

_pack_step = Struct("4i2q").pack


class Kind(IntEnum):
    BOOLEAN = 0
    ZIGZAG32 = 1
    ZIGZAG64 = 2
    VARINT = 3
    FLOAT = 4
    DOUBLE = 5
    STRING = 6
    BYTES = 7


class Step(NamedTuple):
    """One field of the record."""

    kind: Kind
    place: int = -1
    """In the row, or -1 for a field that is only checked."""
    tag: int = -1
    """Protobuf's field number. In Avro, the byte that selects a union's value, or -1."""
    null: int = -1
    """In Avro, the byte that selects null. In Protobuf, 0 for a field that can be unset."""
    allowed: range = RANGES["BIGINT"]
    convert: Convert | None = None


def has_native_formats() -> bool:
    return module is not None


def accelerated(
    name: Literal["read_avro", "read_protobuf", "write_avro", "write_protobuf"],
    steps: Sequence[Step | None],
    careful: Function,
    blank: Row = (),
    prefix: bytes = b"",
) -> Function:
    """`careful` itself, if any field has no step.

    A reader's row starts as `blank`. It steps over as many bytes as `prefix` has, which must have
    none of its bits set. A writer writes `prefix` first.
    """
    known = [step for step in steps if step]
    if module is None or len(known) < len(steps):
        return careful
    packed = b"".join(_pack_step(*s[:4], s.allowed.start, s.allowed.stop - 1) for s in known)
    program = packed, tuple(step.convert for step in known), blank, prefix, careful
    return cast(Function, MethodType(getattr(module, name), program))
