"""What the joins share. Each emits a row as the pair of its two sides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.functions import Registry
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_types, key_window, width, window_parts
from tailrace.runtime.code import define, names, tuple_of
from tailrace.runtime.expressions import ExpressionWriter
from tailrace.runtime.operators.chain import Entry, keyed_entry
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


def hash_joined_entry(join: nodes.HashJoin) -> Entry:
    """A side's row arrives without the columns of its join key, which nothing else reads."""
    left, right, kept = (
        names("l", width(join.left)),
        names("r", width(join.right)),
        -len(join.left_key) or None,
    )
    open_row = [f"{tuple_of(left[:kept])}, {tuple_of(right[:kept])} = row"]
    return keyed_entry(join, left + right, open_row)


def pair_test(
    join: nodes.Join | nodes.HashJoin, functions: Registry
) -> Callable[[Sequence[Any], Sequence[Any]], bool] | None:
    """The join's further condition, as a function of a left row and a right one."""
    if join.condition is None:
        return None
    writer = ExpressionWriter(functions)
    columns = [f"left[{index}]" for index in range(width(join.left))]
    columns += [f"right[{index}]" for index in range(width(join.right))]
    lines, source = writer.condition(join.condition, columns)
    test: Callable[..., bool] = define(
        writer.namespace, "test", "left, right", [*lines, f"return bool({source})"]
    )
    return test
