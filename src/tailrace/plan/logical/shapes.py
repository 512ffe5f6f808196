"""What the records of a plan's step look like: their columns, their key and its window."""

from tailrace.plan.expressions import ColumnAt, Expression
from tailrace.plan.logical import nodes
from tailrace.schema import (
    BIGINT,
    INTEGER,
    PSEUDOCOLUMNS,
    STRING,
    WINDOW_BOUNDS,
    ArrayType,
    KeyWindow,
    SqlType,
)


def column_types(step: nodes.Step) -> list[SqlType]:
    match step:
        case nodes.Scan(source):
            bounds = [BIGINT, BIGINT] if source.window else []
            return [*(column.type for column in source.columns), *PSEUDOCOLUMNS.values(), *bounds]
        case nodes.Filter():
            return column_types(step.input)
        case nodes.Project():
            return _types(step.columns)
        case nodes.Rekey():
            return column_types(step.input) + _types(step.key)
        case nodes.FlatMap():
            items = [t.item if isinstance(t, ArrayType) else t for t in _types(step.arrays)]
            return column_types(step.input) + items
        case nodes.Aggregate():
            bounds = [BIGINT, BIGINT] if step.window else []
            return [*_types(step.key + step.carried), *(call.type for call in step.calls), *bounds]
        case nodes.Join():
            return column_types(step.left) + column_types(step.right) + key_types(step.left)
        case nodes.ForeignKeyJoin():
            return column_types(step.left) + column_types(step.right)
        case nodes.HashJoin():
            return column_types(step.left) + column_types(step.right) + key_types(step)
        case nodes.Identify():
            return [*column_types(step.input), BIGINT]
        case nodes.Union():
            return column_types(step.branches[0])
        case nodes.TopN():
            return column_types(step.input) + [BIGINT] * len(step.functions) + key_types(step)
        case nodes.Over():
            return column_types(step.input) + [each.call.type for each in step.calls]


def width(step: nodes.Step) -> int:
    return len(column_types(step))


def key_types(step: nodes.Step) -> list[SqlType]:
    """Without the window."""
    match step:
        case nodes.Scan(source):
            return [field.type for field in source.key_fields]
        case nodes.Rekey() | nodes.Aggregate():
            return _types(step.key)
        case nodes.Identify():
            return [BIGINT]
        case nodes.HashJoin():
            return key_types(step.left) + key_types(step.right) + [INTEGER] * step.marks_unmatched
        case nodes.TopN() if not nodes.is_table(step.input):
            return _types(step.partition) + [BIGINT] * step.has_positions
        case nodes.Over():
            return _types(step.partition)
        case _:
            return key_types(nodes.inputs(step)[0])


def key_window(step: nodes.Step) -> KeyWindow | None:
    match step:
        case nodes.Scan(source):
            return source.window
        case nodes.Aggregate(window=window):
            if window is None:
                return None
            size = None if window.kind == "SESSION" else window.size_ms
            return KeyWindow(window.kind, size, window.retention_ms, window.zone)
        case nodes.Rekey(keeps_window=False) | nodes.Identify() | nodes.TopN() | nodes.Over():
            return None
        case _:
            return key_window(nodes.inputs(step)[0])


def window_parts(window: KeyWindow | None) -> int:
    """How many values a window adds to a key: its start and, for a session, its end."""
    return 0 if window is None else 2 if window.kind == "SESSION" else 1


def key_columns(step: nodes.Step) -> dict[int, int]:
    """The columns that repeat a part of the key, with that part's place."""
    match step:
        case nodes.Scan(source):
            found = [i for i, column in enumerate(source.columns) if column.role == "key"]
            return {index: place for place, index in enumerate([*found, *_bounds(step)])}
        case nodes.Filter() | nodes.FlatMap():
            return key_columns(step.input)
        case nodes.Project():
            inner = key_columns(step.input)
            return {
                index: inner[column.index]
                for index, column in enumerate(step.columns)
                if isinstance(column, ColumnAt) and column.index in inner
            }
        case nodes.Rekey():
            return {width(step.input) + place: place for place in range(len(step.key))}
        case nodes.Aggregate():
            found = [*range(len(step.key)), *_bounds(step)]
            return {index: place for place, index in enumerate(found)}
        case nodes.Join():
            left = width(step.left)
            both = left + width(step.right)
            return (
                key_columns(step.left)
                | {left + index: place for index, place in key_columns(step.right).items()}
                | {both + place: place for place in range(len(key_types(step)))}
            )
        case nodes.ForeignKeyJoin():
            return key_columns(step.left)
        case nodes.HashJoin() | nodes.Identify() | nodes.TopN():
            count = len(key_types(step))
            return {index: place for place, index in enumerate(range(width(step))[-count:])}
        case nodes.Union():
            first, *others = map(key_columns, step.branches)
            return {i: at for i, at in first.items() if all(each.get(i) == at for each in others)}
        case nodes.Over():
            return {}


def _bounds(step: nodes.Scan | nodes.Aggregate) -> range:
    """The columns of a window that its key holds."""
    start = width(step) - len(WINDOW_BOUNDS)
    return range(start, start + window_parts(key_window(step)))


def _types(expressions: tuple[Expression, ...]) -> list[SqlType]:
    return [expression.type or STRING for expression in expressions]
