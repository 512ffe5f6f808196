"""Takes a join's condition apart: its equalities, its bounds on time, and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tailrace.errors import Rejected
from tailrace.functions.widening import is_number, widest
from tailrace.plan.binding import convert
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.select.frame import Frame, columns_in, is_unit
from tailrace.plan.select.keys import bind_key
from tailrace.sql import tree, walking
from tailrace.sql.parser.literals import UNITS
from tailrace.sql.printer import to_sql


class Equality(NamedTuple):
    """One part of ON, with each side qualified."""

    left: tree.Expression
    right: tree.Expression
    widened: bool = False
    """Whether the sides are numbers of different types."""

    @property
    def node(self) -> tree.Expression:
        return tree.Comparison("=", self.left, self.right, position=self.left.position)

    def bound(self, left: Frame, right: Frame, context: Context) -> tuple[Expression, Expression]:
        """Both sides, in one type."""
        (first, a), (second, b) = (
            bind_key(left, self.left, context),
            bind_key(right, self.right, context),
        )
        common = widest(a, b) or a
        return convert(first, common), convert(second, common)

    def mistyped(self, left: Frame, right: Frame, context: Context) -> Rejected:
        first, second = (
            bind_key(left, self.left, context)[1],
            bind_key(right, self.right, context)[1],
        )
        return Rejected(
            f"the join compares {to_sql(self.left)} ({first}) with {to_sql(self.right)} ({second})",
            hint=f"the types must be the same: write CAST({to_sql(self.left)} AS {second})",
            position=self.left.position,
        )


class On(NamedTuple):
    pairs: list[Equality]
    others: list[tree.Expression]

    @property
    def mirrored(self) -> "On":
        return On([Equality(p.right, p.left, p.widened) for p in self.pairs], self.others)


def has_subquery(node: tree.Node) -> bool:
    return any(walking.outermost(node, lambda part: isinstance(part, tree.Subquery)))


def _both(left: Frame, right: Frame) -> Frame:
    relations = {**left.relations, **right.relations}
    return replace(left, slots=left.slots + right.slots, relations=relations)


def _sides(node: tree.Expression, both: Frame, left_width: int) -> set[str]:
    # A bare word that names no column may be a unit of time; the binder judges it.
    columns = [each for each in columns_in(node) if both.matches(each) or not is_unit(each)]
    return {"left" if both.find(each) < left_width else "right" for each in columns}


def between(left: Frame, right: Frame, where: Sequence[tree.Expression]) -> list[tree.Expression]:
    """The conditions of WHERE that read both of these relations, and no other."""
    both = _both(left, right)
    return [
        condition
        for condition in where
        if not has_subquery(condition)
        and all(len(both.matches(each)) == 1 or is_unit(each) for each in columns_in(condition))
        and len(_sides(condition, both, len(left.slots))) == 2
    ]


def split_condition(
    left: Frame, right: Frame, clause: tree.Join, where: Sequence[tree.Expression], context: Context
) -> On:
    on = _split(left, right, walking.conjuncts(clause.on) if clause.on else [])
    streams = not left.is_table and not right.is_table
    lacks_span = streams and (clause.within is None or clause.within.before_ms is None)
    if clause.kind == "INNER" and (not on.pairs or lacks_span):
        # WHERE still applies them afterwards.
        more = _split(left, right, between(left, right, where))
        on = On(on.pairs or more.pairs, on.others + (more.others if lacks_span else []))
    return On([_checked(left, right, pair, context) for pair in on.pairs], on.others)


def _split(left: Frame, right: Frame, conditions: Sequence[tree.Expression]) -> On:
    both, on = _both(left, right), On([], [])
    for condition in conditions:
        match both.qualified(condition):
            case tree.Comparison("=", first, second) if not has_subquery(condition):
                found = [_sides(each, both, len(left.slots)) for each in (first, second)]
                if found == [{"left"}, {"right"}] or found == [{"right"}, {"left"}]:
                    pair = (first, second) if found[0] == {"left"} else (second, first)
                    on.pairs.append(Equality(*pair))
                    continue
        on.others.append(both.qualified(condition))
    return On(list(dict.fromkeys(on.pairs)), on.others)


def _checked(left: Frame, right: Frame, pair: Equality, context: Context) -> Equality:
    first, second = bind_key(left, pair.left, context)[1], bind_key(right, pair.right, context)[1]
    if first == second:
        return pair
    # Between sources, a missing CAST would silently turn a join on a key into a costlier one.
    if not (is_number(first) and is_number(second)) or (left.of_sources and right.of_sources):
        raise pair.mistyped(left, right, context)
    return pair._replace(widened=True)


_Linear = tuple[int, int, int]
"""How many times a sum has the left record's time and the right one's, and its constant."""


def time_bounds(
    left: Frame, right: Frame, conditions: Sequence[tree.Expression]
) -> tuple[int, int] | None:
    """How far before and after a left record the conditions allow a right one to be."""

    def linear(node: tree.Expression) -> _Linear | None:
        match node:
            case tree.ColumnRef() if left.is_time(node) or right.is_time(node):
                return int(left.is_time(node)), int(right.is_time(node)), 0
            case tree.Constant(int(value)):
                return 0, 0, value
            case tree.Call("FROM_UNIXTIME" | "UNIX_TIMESTAMP", (time,)):
                return linear(time)
            case tree.Call(
                "TIMESTAMPADD" | "TIMESTAMPSUB" as name,
                (tree.ColumnRef(word) as unit, tree.Constant(int(count)), time),
            ) if is_unit(unit):
                step = tree.Constant(count * UNITS[word.removesuffix("S")])
                return linear(tree.Arithmetic((time, step), ("+" if "ADD" in name else "-",)))
            case tree.Arithmetic(operands, operators):
                terms = [term for term in map(linear, operands) if term]
                if len(terms) < len(operands):
                    return None
                if set(operators) == {"*"} and not any(a or b for a, b, _ in terms):
                    return 0, 0, prod(term[2] for term in terms)
                if operators[0] in "+-":
                    signs = [1, *(1 if each == "+" else -1 for each in operators)]
                    a, b, c = (sum(map(int.__mul__, signs, of)) for of in zip(*terms, strict=True))
                    return a, b, c
        return None

    befores, afters = [], []
    for less, more in (pair for each in conditions for pair in _at_most(each)):
        match linear(tree.Arithmetic((less, more), ("-",))):
            case (1, -1, constant):
                befores.append(max(-constant, 0))
            case (-1, 1, constant):
                afters.append(max(-constant, 0))
    if not befores or not afters or max(min(befores), min(afters)) >= tree.UNBOUNDED_MS:
        return None
    return min(befores), min(afters)


def _at_most(condition: tree.Expression) -> Iterator[tuple[tree.Expression, tree.Expression]]:
    """The pairs of which the condition says that the first is no greater than the second."""
    match condition:
        case tree.Comparison("<" | "<=", less, more) | tree.Comparison(">" | ">=", more, less):
            yield less, more
        case tree.Between(operand, low, high):
            yield from ((low, operand), (operand, high))
