"""Writes a plan for EXPLAIN: one line for each step, below the step that reads it."""

from collections.abc import Iterable, Sequence

from tailrace.plan import expressions as ir
from tailrace.plan.logical import nodes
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


def _described(source: Source) -> str:
    formats = f"{source.key_format.name} keys, {source.value_format.name} values"
    where = f"topic {source.topic}, partitions {source.partitions}, {formats}"
    return f"{source.kind} {source.name} ({where})"


class _Explainer:
    def __init__(self, qualify: bool) -> None:
        self._qualify = qualify

    def step(self, step: nodes.Step, depth: int) -> tuple[list[str], Names]:
        below = [self.step(child, depth + 1) for child in nodes.inputs(step)]
        text, names = self._line(step, [name for _, names in below for name in names])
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
            case nodes.Join(left, _, kind, within):
                text = f"{_JOINS[kind]} join on the keys{_within(within)}"
                return text, row + ["ROWKEY"] * _key_width(left)
            case nodes.ForeignKeyJoin(_, _, kind, key):
                return f"{kind} foreign-key join on {', '.join(_texts(key, row))}", row


def _key_width(step: nodes.Step) -> int:
    if isinstance(step, nodes.Scan):
        return len(step.source.key_fields)
    if isinstance(step, nodes.Rekey | nodes.Aggregate):
        return len(step.key)
    return _key_width(nodes.inputs(step)[0])


def _within(within: nodes.Within | None) -> str:
    if within is None:
        return ""
    return " " + _PRINTER.within(tree.Within(within.before_ms, within.after_ms, within.grace_ms))


def _aggregate(step: nodes.Aggregate, row: Names) -> tuple[str, Names]:
    key = _texts(step.key, row)
    calls = [
        f"{call.function}({', '.join(_texts(call.arguments + call.options, row))})"
        for call in step.calls
    ]
    text = f"aggregate {', '.join(calls)} by {', '.join(key)}"
    if at := step.window:
        window = tree.Window(at.kind, at.size_ms, at.advance_ms, at.retention_ms, at.grace_ms)
        text += f" {_PRINTER.window(window)}{' EMIT FINAL' if at.emit_final else ''}"
    return text, [*key, *_texts(step.carried, row), *calls, *WINDOW_BOUNDS]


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
