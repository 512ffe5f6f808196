"""What the joins share. Each emits a row as the pair of its two sides."""

from dataclasses import dataclass

from tailrace.plan import nodes
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.operators.code import names, tuple_of
from tailrace.runtime.shapes import key_types, key_window, width, window_parts
from tailrace.runtime.values import NULL_KEY, encode
from tailrace.schema import Row


@dataclass(frozen=True)
class Sides:
    """Facts about a join, by channel."""

    outer: tuple[bool, bool]
    """Whether a side's rows are kept when they have no match."""
    nulls: tuple[Row, Row]
    """What stands in for a missing row."""

    @classmethod
    def of(cls, join: nodes.Join) -> "Sides":
        outer = join.kind in ("LEFT", "OUTER"), join.kind in ("RIGHT", "OUTER")
        return cls(outer, ((None,) * width(join.left), (None,) * width(join.right)))


def joined_entry(join: nodes.Join | nodes.ForeignKeyJoin) -> Entry:
    left, right = names("l", width(join.left)), names("r", width(join.right))
    key_width = len(key_types(join))
    key = names("k", key_width + window_parts(key_window(join)))
    columns = left + right
    if isinstance(join, nodes.Join):
        columns += key[:key_width]
    else:
        left = left[: -len(join.foreign_key)]
    unpacked = "decode(key)"
    if len(key) > 1 and not nodes.is_table(join):
        unpacked = f"decode({encode([None] * len(key))!r} if key == {NULL_KEY!r} else key)"
    bound = frozenset(index for index, column in enumerate(columns) if column in key)
    row = f"{tuple_of(left)}, {tuple_of(right)}"
    return Entry(join, row, columns, key, [f"{tuple_of(key)} = {unpacked}"], "packed", bound)
