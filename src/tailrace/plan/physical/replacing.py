"""Lets a new plan take over the offsets and the state of a running one, or refuses it."""

from collections.abc import Iterable
from operator import gt

from msgspec.structs import replace

from tailrace.errors import Rejected
from tailrace.plan.expressions import Expression, constant, replace_columns
from tailrace.plan.logical import nodes
from tailrace.plan.logical.monotonic import only_rises
from tailrace.plan.logical.shapes import key_types, width
from tailrace.plan.physical.stages import PhysicalPlan, Stage, Stateful
from tailrace.schema import PSEUDOCOLUMNS, STRING, WINDOW_BOUNDS

_HINT = (
    "only filters and projections can change in place; rebuild a table by adding "
    "WITH (START_AT='EARLIEST'), or drop it and create it again"
)
_INPUT_FIELDS = ("input", "left", "right", "branches")


def taking_over(old: PhysicalPlan, new: PhysicalPlan) -> PhysicalPlan:
    """The new plan, with the ids and the partitions of the old one."""
    before, after = _facts(old.root.input), _facts(new.root.input)
    if [name for name, _ in before] != [name for name, _ in after]:
        raise Rejected("cannot replace the query: its sources or its stages change", hint=_HINT)
    for (name, was), (_, now) in zip(before, after, strict=True):
        if was != now:
            raise Rejected(f"cannot replace the query: its {name} would change", hint=_HINT)
    # A ranking of rows that only rise has not kept those that a new filter would move up.
    lacks_rows = any(map(gt, _rising(old), _rising(new)))
    if lacks_rows or list(map(_outline, old.stages)) != list(map(_outline, new.stages)):
        raise Rejected("cannot replace the query: it would keep its state otherwise", hint=_HINT)
    return replace(new, stages=tuple(map(_with_ids_of, old.stages, new.stages)))


def _rising(plan: PhysicalPlan) -> list[bool]:
    return [only_rises(step) for step in plan.steps if isinstance(step, nodes.TopN)]


def _outline(stage: Stage) -> object:
    return stage.upstream, [type(each) for each in stage.operators if isinstance(each, Stateful)]


def _with_ids_of(old: Stage, new: Stage) -> Stage:
    stores = (each.stores for each in old.operators if isinstance(each, Stateful))
    operators = tuple(
        replace(each, stores=next(stores)) if isinstance(each, Stateful) else each
        for each in new.operators
    )
    return replace(old, operators=operators)


def _facts(step: nodes.Step) -> list[tuple[str, object]]:
    """All that gives stored data and records in flight their meaning."""
    facts = [fact for child in nodes.inputs(step) for fact in _facts(child)]
    match step:
        case nodes.Scan(source):
            facts.append(("source", (source.name, source.kind, source.topic)))
        case nodes.Rekey():
            facts.append(("key", _traced(step.key, step.input)))
        case nodes.Aggregate():
            window = step.window and replace(step.window, retention_ms=None)
            facts += [
                ("GROUP BY", _traced(step.key, step.input)),
                ("window", window),
                ("aggregate functions", (step.calls, step.carried, _columns(step.input))),
            ]
        case nodes.HashJoin() | nodes.Union() | nodes.TopN() | nodes.Over():
            own = {name: getattr(step, name) for name in step.__struct_fields__}
            settings = [value for name, value in own.items() if name not in _INPUT_FIELDS]
            name = (
                type(step).__name__.replace("TopN", "ranking").replace("HashJoin", "join").lower()
            )
            facts.append((name, (settings, list(map(_columns, nodes.inputs(step))))))
        case nodes.Join() | nodes.ForeignKeyJoin():
            within = (step.within, step.condition) if isinstance(step, nodes.Join) else None
            facts += [
                ("join", (type(step), step.kind, within)),
                ("joined columns", (_columns(step.left), _columns(step.right))),
            ]
    return facts


def _columns(step: nodes.Step) -> list[Expression]:
    """Each column as an expression over names, which stay the same when a source gains columns."""
    match step:
        case nodes.Scan(source):
            names = (*(str(column) for column in source.columns), *PSEUDOCOLUMNS, *WINDOW_BOUNDS)
            return [constant(f"{source.name}.{name}", STRING) for name in names]
        case nodes.Project():
            return _traced(step.columns, step.input)
        case nodes.Rekey(input, added) | nodes.FlatMap(input, added):
            return _columns(input) + _traced(added, input)
        case nodes.Aggregate() | nodes.HashJoin() | nodes.TopN() | nodes.Over() | nodes.Identify():
            # What they read is compared by itself.
            return [constant(f"column {place}", STRING) for place in range(width(step))]
        case nodes.Union():
            return _columns(step.branches[0])
        case nodes.Join():
            keys = [constant(f"key {place}", STRING) for place in range(len(key_types(step)))]
            return _columns(step.left) + _columns(step.right) + keys
        case _:
            return [column for child in nodes.inputs(step) for column in _columns(child)]


def _traced(expressions: Iterable[Expression], step: nodes.Step) -> list[Expression]:
    columns = _columns(step)
    return [replace_columns(each, lambda column: columns[column.index]) for each in expressions]
