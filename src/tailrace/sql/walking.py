"""Visits and rewrites syntax trees."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from tailrace.errors import Position
from tailrace.sql.tree import Constant, Expression, Logical, Node, Relation, Select

N = TypeVar("N", bound=Node)


def children(node: Node) -> Iterator[Node]:
    """The nodes directly below one, in the order of the text."""
    if isinstance(node, Constant):  # The quick way, for long lists.
        return
    for each in fields(node):
        yield from _nodes_in(getattr(node, each.name))


def walk(node: Node) -> Iterator[Node]:
    """A node and all below it, parents first."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending.extend(reversed(list(children(current))))


def outermost(node: Node, wanted: Callable[[Node], bool]) -> Iterator[Any]:
    """The wanted nodes that are inside no other, nor inside a subquery."""
    if wanted(node):
        yield node
    elif not isinstance(node, Select):
        for child in children(node):
            yield from outermost(child, wanted)


def names_read(node: Node, defined: frozenset[str] = frozenset()) -> Iterator[str]:
    """The streams, tables and views that a statement reads, without the names that WITH gives."""
    if isinstance(node, Relation) and node.name not in defined:
        yield node.name
    for child in children(node):
        if isinstance(node, Select) and child in node.named:
            continue
        yield from names_read(child, defined | _defined_by(node))
    if isinstance(node, Select):
        for place, each in enumerate(node.named):
            yield from names_read(each.query, defined | {n.name for n in node.named[:place]})


def _defined_by(node: Node) -> set[str]:
    return {each.name for each in node.named} if isinstance(node, Select) else set()


def rewrite(node: N, replacement: Callable[[Node], Node | None]) -> N:
    """A copy in which `replacement` stands for each node that it answers, outermost first."""
    result: Any = replacement(node)
    if result is None and isinstance(node, Constant):
        return node
    if result is None:
        changes = {
            each.name: _rewritten(getattr(node, each.name), replacement) for each in fields(node)
        }
        result = replace(node, **changes)
    rewritten: N = result
    return rewritten


def placed_at(node: N, position: Position | None) -> N:
    """A copy whose every part has one position, for text that is not in the statement at hand."""

    def placed(part: Node) -> Node:
        changes = {f.name: _rewritten(getattr(part, f.name), placed) for f in fields(part)}
        return replace(part, **changes | {"position": position})

    return rewrite(node, placed)


def conjuncts(condition: Expression) -> list[Expression]:
    """The conditions that AND joins, whatever their brackets."""
    if isinstance(condition, Logical) and condition.operator == "AND":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [condition]


def conjunction(conditions: list[Expression]) -> Expression | None:
    if len(conditions) > 1:
        return Logical("AND", tuple(conditions), position=conditions[0].position)
    return conditions[0] if conditions else None


def below(node: Node, depth: int) -> list[Node]:
    """The nodes that are so many levels under one. It does not recurse."""
    level = [node]
    for _ in range(depth):
        level = [child for each in level for child in children(each)]
    return level


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _nodes_in(item)


def _rewritten(value: object, replacement: Callable[[Node], Node | None]) -> Any:
    if isinstance(value, Node):
        return rewrite(value, replacement)
    if isinstance(value, tuple):
        return tuple([_rewritten(item, replacement) for item in value])
    return value
