"""Plans GROUP BY, its window and its aggregate functions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tailrace.errors import LimitExceeded, Rejected
from tailrace.plan.context import Context
from tailrace.plan.expressions import ColumnAt, Expression
from tailrace.plan.logical import nodes
from tailrace.plan.select.frame import Frame
from tailrace.plan.select.keys import bind_key, distinct
from tailrace.schema import BIGINT, WINDOW_BOUNDS, KeyWindow
from tailrace.sql import tree, walking
from tailrace.sql.limits import MAX_WINDOWS_PER_RECORD
from tailrace.sql.printer import to_sql


def calls_in(query: tree.Select, kind: str, context: Context) -> list[tree.Call]:
    """The outermost calls of one kind of function, in the SELECT list and in HAVING."""

    def search(node: tree.Node) -> Iterator[tree.Call]:
        if isinstance(node, tree.Call) and context.functions.kind(node.name) == kind:
            yield node
        else:
            for child in walking.children(node):
                yield from search(child)

    roots = [*query.items, *filter(None, [query.having])]
    return [call for root in roots for call in search(root)]


class Grouping:
    """The Aggregate step, and the scope of what is computed from its row."""

    def __init__(
        self, frame: Frame, query: tree.Select, calls: Sequence[tree.Call], context: Context
    ) -> None:
        self._frame, self._context = frame, context
        # A push query may aggregate with no GROUP BY, and then all is one group.
        self.key = distinct(frame, query.group_by or [tree.Constant(1)], "GROUP BY")
        key = [bind_key(frame, node, context) for node in self.key]
        binder = context.binder(frame)
        by_node = {
            frame.qualified(call): binder.aggregate(_with_argument(call, frame), frame.is_table)
            for call in calls
        }
        window = _window(query, frame)
        self.step = nodes.Aggregate(
            frame.step, tuple(bound for bound, _ in key), tuple(by_node.values()), window
        )
        self.window = _key_window(window) if window else None

        types = [of for _, of in key] + [call.type for call in by_node.values()]
        self._columns = {
            node: ColumnAt(index, of)
            for index, (node, of) in enumerate(zip([*self.key, *by_node], types, strict=True))
        }
        self._bounds = {
            name: ColumnAt(index, BIGINT)
            for index, name in enumerate(WINDOW_BOUNDS if window else (), len(types))
        }

    def resolve(self, node: tree.Expression) -> Expression | None:
        if isinstance(node, tree.Constant):
            return None
        if isinstance(node, tree.ColumnRef) and self._is_bound(node):
            return self._bounds[node.name]
        qualified = self._frame.qualified(node)
        if qualified in self._columns:
            return self._columns[qualified]
        if isinstance(qualified, tree.Arithmetic):
            return self._starting_with_key(qualified)
        if isinstance(node, tree.ColumnRef):
            self._frame.find(node)
            raise Rejected(
                f"{to_sql(node)} is neither in GROUP BY nor inside an aggregate function",
                hint=f"add it to GROUP BY, or write LATEST_BY_OFFSET({to_sql(node)})",
                position=node.position,
            )
        return None

    def _is_bound(self, column: tree.ColumnRef) -> bool:
        if column.name not in self._bounds:
            return False
        if self._frame.is_join and column.source is None:
            raise Rejected(
                f"in a join, {column.name} needs a source's name, as ROWTIME does",
                hint=f"write {next(iter(self._frame.sources))}.{column.name}",
                position=column.position,
            )
        return column.source is None or column.source in self._frame.sources

    def _starting_with_key(self, chain: tree.Arithmetic) -> Expression | None:
        """Chains are flat, so in `a + b + COUNT(*)` the key `a + b` is no node of its own."""
        for key in self.key:
            if isinstance(key, tree.Arithmetic) and (count := len(key.operands)):
                start = tree.Arithmetic(chain.operands[:count], chain.operators[: count - 1])
                if start == key:
                    rest = (key, *chain.operands[count:]), chain.operators[count - 1 :]
                    regrouped = tree.Arithmetic(*rest, position=chain.position)
                    return self._context.binder(self).bind(regrouped)
        return None


def _with_argument(call: tree.Call, frame: Frame) -> tree.Call:
    """`MAX(*)` and `MAX()` mean `MAX(ROWTIME)`."""
    if call.arguments or call.name == "COUNT":
        return call
    time = tree.ColumnRef("ROWTIME", next(iter(frame.sources)), position=call.position)
    return replace(call, arguments=(time,))


def _window(query: tree.Select, frame: Frame) -> nodes.Window | None:
    if (window := query.window) is None:
        return None
    if problem := _problem(window, frame):
        raise Rejected(problem, position=window.position)
    if window.advance_ms and window.size_ms > window.advance_ms * MAX_WINDOWS_PER_RECORD:
        raise LimitExceeded(
            f"a record may fall in at most {MAX_WINDOWS_PER_RECORD} hopping windows",
            hint="advance by more",
            position=window.position,
        )
    return nodes.Window(
        kind=window.kind,
        size_ms=window.size_ms,
        advance_ms=window.advance_ms,
        grace_ms=window.grace_ms,
        retention_ms=window.retention_ms,
        emit_final=query.emit == "FINAL",
    )


def _problem(window: tree.Window, frame: Frame) -> str | None:
    if frame.is_table:
        return "WINDOW needs a stream, and this query reads a table"
    if window.size_ms == 0:
        return "a window's length must be more than zero"
    if window.advance_ms is not None and not 0 < window.advance_ms <= window.size_ms:
        return "ADVANCE BY must be more than zero, and at most the window's SIZE"
    least = window.size_ms + (window.grace_ms or 0)
    if window.retention_ms is not None and window.retention_ms < least:
        return "RETENTION must be at least the window's length plus its GRACE PERIOD"
    return None


def _key_window(window: nodes.Window) -> KeyWindow:
    size = None if window.kind == "SESSION" else window.size_ms
    return KeyWindow(window.kind, size, window.retention_ms)
