"""What the joins share. Each emits a row as the pair of its two sides."""

from dataclasses import dataclass

from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_types, key_window, width, window_parts
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.operators.code import names, tuple_of
from tailrace.runtime.operators.joins.foreign_key_left import PAIR_AT
from tailrace.runtime.values import encode


@dataclass(frozen=True)
class Sides:
    """Facts about a join, by channel."""

    outer: tuple[bool, bool]
    """Whether a side's rows are kept when they have no match."""
    nulls: tuple[bytes, bytes]
    """What stands in for a missing row."""

    @classmethod
    def of(cls, join: nodes.Join) -> "Sides":
        left, right = ([None] * width(side) for side in (join.left, join.right))
        return cls(join.outer, (encode(left), encode(right)))


def joined_entry(join: nodes.Join | nodes.ForeignKeyJoin) -> Entry:
    """A side's row is packed before it is sent to the join, and unpacked only here."""
    left, right = names("l", width(join.left)), names("r", width(join.right))
    key_width = len(key_types(join))
    key = names("k", key_width + window_parts(key_window(join)))
    columns = left + right
    if isinstance(join, nodes.Join):
        columns += key[:key_width]
        open_left = f"{tuple_of(left)} = decode(row[0])"
    else:
        open_left = f"_, {tuple_of(left[: -len(join.foreign_key)])} = decode(row[0][{PAIR_AT}:])"
    open_key = f"{tuple_of(key)} = decode(key)"
    if len(key) > 1 and not nodes.is_table(join):
        open_key += f" if key != NULL_KEY else {tuple_of(['None'] * len(key))}"
    open_row = [open_left, f"{tuple_of(right)} = decode(row[1])"]
    bound = frozenset(index for index, column in enumerate(columns) if column in key)
    return Entry(join, columns, open_row, key, [open_key], "packed", bound)
