"""Plans DISTINCT, UNION, EXCEPT and INTERSECT. All but UNION ALL are a GROUP BY of every column."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from tailrace.errors import Rejected
from tailrace.functions.widening import widest
from tailrace.plan import expressions as ir
from tailrace.plan.binding import convert
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types
from tailrace.plan.select.frame import Frame, KeyPart, Slot
from tailrace.plan.select.grouping import aggregated
from tailrace.plan.select.keys import as_table, check_key, unwindowed
from tailrace.plan.select.projection import Item, Planned
from tailrace.schema import BIGINT, INTEGER, SqlType
from tailrace.sql import tree


def distinct_rows(planned: Planned) -> Planned:
    for item in planned.items:
        check_key(item.node, item.type)
    values = list(dict.fromkeys(item.expression for item in planned.items))
    items = [
        replace(item, expression=ir.ColumnAt(values.index(item.expression), item.type))
        for item in planned.items
    ]
    return _keyed_by_items(aggregated(planned.step, values, []), planned.frame, items, len(values))


def _keyed_by_items(step: nodes.Step, like: Frame, items: Sequence[Item], count: int) -> Planned:
    """After a GROUP BY of all that is selected, which the first `count` columns now hold."""
    key = []
    for place in range(count):
        names = tuple(i.node for i in items if i.expression == ir.ColumnAt(place, i.type))
        key.append(KeyPart(place, names, frozenset(names), nullable=True, wants_json=True))
    slots = tuple(map(Slot, column_types(step)))
    return Planned(Frame(step, slots, tuple(key), like.relations, of_sources=False), tuple(items))


def combine(compound: tree.Compound, branches: Sequence[Planned]) -> Planned:
    """The result's columns have the names of the first branch's."""
    types = _common_types(compound, branches)
    items = [
        Item(item.name, tree.ColumnRef(item.name), ir.ColumnAt(place, of), of, item.written)
        for place, (item, of) in enumerate(zip(branches[0].items, types, strict=True))
    ]
    frame = _union(branches, items)
    if compound.operator == "UNION ALL":
        return Planned(frame, tuple(items))
    for item in items:
        check_key(item.node, item.type)
    number = ir.ColumnAt(len(items), INTEGER)
    counted = [] if compound.operator == "UNION" else range(len(branches))
    counts = [
        structs.replace(nodes.COUNT_ROWS, filter=ir.Compare("=", number, ir.constant(n, INTEGER)))
        for n in counted
    ]
    step: nodes.Step = aggregated(frame.step, [item.expression for item in items], counts)
    for n in counted:
        is_wanted = n == 0 or compound.operator == "INTERSECT"
        count, none = ir.ColumnAt(len(items) + n, BIGINT), ir.constant(0, BIGINT)
        step = nodes.Filter(step, ir.Compare(">" if is_wanted else "=", count, none))
    return _keyed_by_items(step, frame, items, len(items))


def _common_types(compound: tree.Compound, branches: Sequence[Planned]) -> list[SqlType]:
    if len(counts := {len(branch.items) for branch in branches}) > 1:
        raise Rejected(
            f"the queries of {compound.operator} have {' and '.join(map(str, sorted(counts)))} "
            "columns, and must have the same number",
            position=compound.position,
        )
    types = []
    for column in zip(*(branch.items for branch in branches), strict=True):
        typed = [item for item in column if item.expression.type is not None]
        if not typed:
            raise Rejected("a bare NULL has no type", hint="CAST it", position=column[0].position)
        common = typed[0].type
        for item in typed:
            if (wider := widest(common, item.type)) is None:
                raise Rejected(
                    f"{compound.operator} puts {common} and {item.type} in the column "
                    f"{column[0].name}",
                    hint="CAST one of them",
                    position=item.position,
                )
            common = wider
        types.append(common)
    return types


def _union(branches: Sequence[Planned], items: Sequence[Item]) -> Frame:
    """Its row has the items, the number of the branch, a stream's time, and then the key."""
    is_table = any(branch.frame.is_table for branch in branches)
    frames = [(as_table if is_table else unwindowed)(branch.frame) for branch in branches]
    if is_table:
        keys, parts = _disjoint_keys(frames)
    else:
        keys, parts = _common_key(branches, frames, items)
    times = [next((i for i, s in enumerate(f.slots) if _is_rowtime(s)), None) for f in frames]
    has_time = not is_table and None not in times and all(i.name != "ROWTIME" for i in items)
    steps = []
    for number, (branch, frame, key) in enumerate(zip(branches, frames, keys, strict=True)):
        rekeyed = frame.extended(
            nodes.Rekey(frame.step, key), (each.type or INTEGER for each in key)
        )
        pairs = zip(branch.items, items, strict=True)
        row = [convert(own.expression, item.type) for own, item in pairs]
        row.append(ir.constant(number, INTEGER))
        row += [frame.column(times[number] or 0)] * has_time
        steps.append(nodes.Project(rekeyed.step, (*row, *rekeyed.columns[len(frame.slots) :])))
    union = nodes.Union(tuple(steps))
    slots = list(map(Slot, column_types(union)))
    for place, item in enumerate(items):
        is_time = all(each.frame.is_time(each.items[place].node) for each in branches)
        slots[place] = Slot(item.type, item.name, is_time=is_time)
    if has_time:
        slots[len(items) + 1] = Slot(BIGINT, "ROWTIME", None, "pseudo", is_time=True)
    placed = (replace(p, index=i) for i, p in enumerate(parts, len(slots) - len(parts)))
    return Frame(union, tuple(slots), tuple(placed), {}, of_sources=False)


def _is_rowtime(slot: Slot) -> bool:
    return slot.is_time and slot.name == "ROWTIME"


_Keys = tuple[list[tuple[ir.Expression, ...]], list[KeyPart]]
"""Each branch's expressions for the union's key, and the parts of that key."""


def _disjoint_keys(frames: Sequence[Frame]) -> _Keys:
    """The branch's number and then its own key. Branches share the columns of one type."""
    types: list[SqlType] = []
    placed: list[dict[int, ir.Expression]] = []
    for frame in frames:
        placed.append(own := {})
        for column in (frame.column(part.index) for part in frame.key):
            free = [at for at, of in enumerate(types) if of == column.type and at not in own]
            if not free:
                types.append(column.type)
            own[free[0] if free else len(types) - 1] = column
    keys = [
        (
            ir.constant(number, INTEGER),
            *(own.get(at) or ir.constant(None, of) for at, of in enumerate(types)),
        )
        for number, own in enumerate(placed)
    ]
    return keys, [KeyPart(0, nullable=True, wants_json=True)] * (1 + len(types))


def _common_key(
    branches: Sequence[Planned], frames: Sequence[Frame], items: Sequence[Item]
) -> _Keys:
    """Streams keep their key if each selects it into the same columns. Otherwise there is none."""
    found = {
        tuple(
            next((at for at, item in enumerate(branch.items) if item.node in part.names), -1)
            for part in frame.key
        )
        for branch, frame in zip(branches, frames, strict=True)
    }
    places = found.pop() if len(found) == 1 and -1 not in min(found) else ()
    keys = [
        tuple(convert(branch.items[at].expression, items[at].type) for at in places)
        for branch in branches
    ]
    return keys, [KeyPart.of(0, items[at].node) for at in places]
