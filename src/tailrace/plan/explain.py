"""Writes a plan for EXPLAIN: one line for each step, below the step that reads it."""

from collections.abc import Iterable, Sequence

from tailrace.plan import expressions as ir
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_columns, key_types, key_window, width
from tailrace.schema import PSEUDOCOLUMNS, WINDOW_BOUNDS, Source
from tailrace.sql import tree
from tailrace.sql.printer import Printer

Names = list[str]
"""How to write each column of a step's row."""

_PRINTER = Printer()
_JOINS = {"INNER": "INNER", "LEFT": "LEFT", "RIGHT": "RIGHT", "OUTER": "FULL OUTER"}


def explain(plan: nodes.Plan) -> str:
    root = plan.root
    several = len(nodes.scans(root)) > 1
    head = (
        f"write {_described(root.target)}" if isinstance(root, nodes.Sink) else "send to the client"
    )
    return "\n".join([head, *_Explainer(several).step(root.input, 1)[0]])


def step_texts(root: nodes.Sink | nodes.Output) -> list[str]:
    """What each step does, in the order of `nodes.bottom_up`."""
    explainer = _Explainer(len(nodes.scans(root)) > 1)
    explainer.step(root.input, 0)
    return explainer.texts


def _described(source: Source) -> str:
    formats = f"{source.key_format.name} keys, {source.value_format.name} values"
    where = f"topic {source.topic}, partitions {source.partitions}, {formats}"
    return f"{source.kind} {source.name} ({where})"


class _Explainer:
    def __init__(self, qualify: bool) -> None:
        self._qualify = qualify
        self.texts: list[str] = []

    def step(self, step: nodes.Step, depth: int) -> tuple[list[str], Names]:
        below = [self.step(child, depth + 1) for child in nodes.inputs(step)]
        text, names = self._line(step, [name for _, names in below for name in names])
        self.texts.append(text)
        if not isinstance(step, nodes.Filter | nodes.Project | nodes.FlatMap):
            text += _notes(step, names)
        return ["  " * depth + text, *(line for lines, _ in below for line in lines)], names

    def _line(self, step: nodes.Step, row: Names) -> tuple[str, Names]:
        match step:
            case nodes.Scan(source):
                names = [column.name for column in source.columns] + list(PSEUDOCOLUMNS)
                names += WINDOW_BOUNDS if source.window else ()
                prefix = f"{source.name}." if self._qualify else ""
                return f"read {_described(source)}", [prefix + name for name in names]
            case nodes.Filter(_, predicate):
                return f"filter {_text(predicate, row)}", row
            case nodes.Project(_, columns):
                return f"project {', '.join(_texts(columns, row))}", _texts(columns, row)
            case nodes.Rekey(_, key):
                return f"key by {', '.join(_texts(key, row)) or 'NULL'}", row + _texts(key, row)
            case nodes.FlatMap(_, arrays):
                return f"expand {', '.join(_texts(arrays, row))}", row + _texts(arrays, row)
            case nodes.Aggregate():
                return _aggregate(step, row)
            case nodes.Join(_, _, kind, within, condition):
                text = f"{_JOINS[kind]} join on the keys{_and(condition, row)}{_within(within)}"
                return text, row + ["ROWKEY"] * len(key_types(step))
            case nodes.HashJoin(left, _, kind, left_key, right_key, condition):
                pairs = _texts(left_key, row), _texts(right_key, row[width(left) :])
                on = " AND ".join(map("{} = {}".format, *pairs)) or "TRUE"
                keys = _key(left, row) + _key(step.right, row[width(left) :])
                keys += ["the missing side"] * step.marks_unmatched
                return f"{_JOINS[kind]} join on {on}{_and(condition, row)}", row + keys
            case nodes.Identify():
                return "number each row", [*row, "the row's number"]
            case nodes.Union():
                return "union all", row[: width(step)]
            case nodes.TopN():
                return _top_n(step, row)
            case nodes.Over(_, partition, calls):
                texts = [f"{_call(each.call, row)} OVER ({_span(each)})" for each in calls]
                return f"compute {', '.join(texts)}{_for_each(partition, row)}", row + texts
            case nodes.ForeignKeyJoin(_, _, kind, key):
                return f"{kind} foreign-key join on {', '.join(_texts(key, row))}", row


def _key(step: nodes.Step, row: Names) -> Names:
    if isinstance(step, nodes.Over):
        return _texts(step.partition, row)
    names = {place: row[index] for index, place in reversed(key_columns(step).items())}
    key = [names.get(place, "ROWKEY") for place in range(len(key_types(step)))]
    return [*key, "the window"] if key_window(step) else key


def _notes(step: nodes.Step, row: Names) -> str:
    kind = "table" if nodes.is_table(step) else "stream"
    key = f"{kind} with the key {', '.join(_key(step, row))}" if _key(step, row) else kind
    growth = _growth(step)
    return f" [{key}; state grows without bound, with {growth}]" if growth else f" [{key}]"


def _growth(step: nodes.Step) -> str | None:
    """What its state grows with, unless time or the size of the source tables limits that."""
    if nodes.is_table(step) and all(map(nodes.is_table, nodes.scans(step))):
        return None
    match step:
        case nodes.Aggregate(window=None) if not nodes.is_table(step.input):
            collects = any(c.distinct or c.function.startswith("COLLECT") for c in step.calls)
            return "each new value" if collects else None if step.total else "each new group"
        case nodes.TopN(partition=(_, *_)) | nodes.Over(partition=(_, *_)) if not nodes.is_table(
            step.input
        ):
            return "each new partition"
        case nodes.Join(within=nodes.Within(before_ms=tree.UNBOUNDED_MS)):
            return "every row of both streams"
        case nodes.Scan() | nodes.Rekey() | nodes.Identify() | nodes.Union():
            return None
    tables = [each for each in nodes.inputs(step) if nodes.is_table(each)]
    from_streams = any(not nodes.is_table(scan) for each in tables for scan in nodes.scans(each))
    return "the rows of its input" if from_streams else None


def _and(condition: ir.Expression | None, row: Names) -> str:
    return f" AND {_text(condition, row)}" if condition else ""


def _for_each(partition: Sequence[ir.Expression], row: Names) -> str:
    return f" for each {', '.join(_texts(partition, row))}" if partition else ""


def _span(call: nodes.OverCall) -> str:
    return f"{call.unit} {'UNBOUNDED' if call.preceding is None else call.preceding} PRECEDING"


def _call(call: ir.AggregateCall, row: Names) -> str:
    arguments = "DISTINCT " * call.distinct + ", ".join(_texts(call.arguments + call.options, row))
    condition = f" FILTER (WHERE {_text(call.filter, row)})" if call.filter else ""
    return f"{call.function}({arguments}){condition}"


def _top_n(step: nodes.TopN, row: Names) -> tuple[str, Names]:
    order = ", ".join(_text(s.expression, row) + " DESC" * s.descending for s in step.order)
    key = _key(step.input, row) if nodes.is_table(step.input) else _texts(step.partition, row)
    key += ["the position"] * step.has_positions
    text = f"top {step.limit} by {step.by} in order of {order}{_for_each(step.partition, row)}"
    return text, [*row, *step.functions, *key]


def _within(within: nodes.Within | None) -> str:
    if within is None:
        return ""
    return " " + _PRINTER.within(tree.Within(within.before_ms, within.after_ms, within.grace_ms))


def _aggregate(step: nodes.Aggregate, row: Names) -> tuple[str, Names]:
    key = _texts(step.key, row)
    calls = [_call(call, row) for call in step.calls]
    text = f"aggregate {', '.join(calls)} by " if calls else "distinct "
    text += ", ".join(key)
    if at := step.window:
        window = tree.Window(
            at.kind, at.size_ms, at.advance_ms, at.retention_ms, at.grace_ms, at.zone
        )
        text += f" {_PRINTER.window(window)}{' EMIT FINAL' if at.emit_final else ''}"
    return text, [*key, *_texts(step.carried, row), *calls, *(WINDOW_BOUNDS if at else ())]


def _texts(expressions: Iterable[ir.Expression], row: Names) -> Names:
    return [_text(expression, row) for expression in expressions]


def _text(node: ir.Expression, row: Names) -> str:
    parts = _texts(ir.children(node), row)
    match node:
        case ir.ColumnAt(index):
            return row[index]
        case ir.Constant():
            value = node.value
            return value.hex() if isinstance(value, bytes) else _PRINTER.literal(value)
        case ir.Unit(name):
            return name
        case ir.Variable(number):
            return f"X{number}"
        case ir.Lambda():
            return f"({', '.join(parts[:-1])}) => {parts[-1]}"
        case ir.Cast(_, of):
            return f"CAST({parts[0]} AS {of})"
        case ir.Call(function):
            return f"{function}({', '.join(parts)})"
        case ir.Subscript():
            return f"{parts[0]}[{parts[1]}]"
        case ir.FieldOf(_, name):
            return f"{parts[0]}->{name}"
    return _constructed(node, parts) or f"({_operation(node, parts)})"


def _constructed(node: ir.Expression, parts: Sequence[str]) -> str | None:
    match node:
        case ir.MakeArray():
            return f"ARRAY[{', '.join(parts)}]"
        case ir.MakeMap(keys):
            return f"MAP({', '.join(map('{} := {}'.format, parts, parts[len(keys) :]))})"
        case ir.MakeStruct(_, of):
            names = [field.name for field in of.fields]
            return f"STRUCT({', '.join(map('{} := {}'.format, names, parts))})"
        case ir.Case(conditions):
            branches = map("WHEN {} THEN {}".format, parts, parts[len(conditions) : -1])
            return f"CASE {' '.join(branches)} ELSE {parts[-1]} END"
    return None


def _operation(node: ir.Expression, parts: Sequence[str]) -> str:
    match node:
        case ir.Arithmetic(_, operators):
            return parts[0] + "".join(map(" {} {}".format, operators, parts[1:]))
        case ir.Compare(operator) | ir.Logical(operator):
            written = f"IS {operator} FROM" if "DISTINCT" in operator else operator
            return f" {written} ".join(parts)
        case ir.Negate():
            return f"- {parts[0]}"
        case ir.Not():
            return f"NOT {parts[0]}"
        case ir.IsNull():
            return f"{parts[0]} IS NULL"
        case ir.In():
            return f"{parts[0]} IN ({', '.join(parts[1:])})"
        case ir.Like(_, _, escape):
            suffix = "" if escape is None else f" ESCAPE {_PRINTER.literal(escape)}"
            return f"{parts[0]} LIKE {parts[1]}{suffix}"
    raise TypeError(node)
