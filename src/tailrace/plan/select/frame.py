"""What the planner knows of the rows at one step: their columns' names, and their key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tailrace.errors import NotFound, Position, Rejected
from tailrace.plan.binding import Scope
from tailrace.plan.catalog import nearest_name
from tailrace.plan.expressions import ColumnAt, Expression
from tailrace.plan.logical import nodes
from tailrace.schema import BIGINT, PSEUDOCOLUMNS, WINDOW_BOUNDS, KeyWindow, Source, SqlType
from tailrace.sql import tree, walking
from tailrace.sql.parser.literals import UNITS

SYSTEM_COLUMNS = (*PSEUDOCOLUMNS, *WINDOW_BOUNDS)


@dataclass(frozen=True)
class Slot:
    """One place in a row. Without a name, no statement can refer to it."""

    type: SqlType
    name: str | None = None
    source: str | None = None
    """The alias of the relation that it comes from."""
    role: Literal["key", "value", "headers", "pseudo", "window", "hidden"] = "value"
    is_time: bool = False
    """Whether it holds the time of a stream's record."""

    @property
    def reference(self) -> tree.ColumnRef:
        assert self.name is not None
        return tree.ColumnRef(self.name, self.source)


@dataclass(frozen=True)
class KeyPart:
    """One column of the records' key. Its expressions are qualified."""

    index: int
    """A place in the row that holds it."""
    names: tuple[tree.Expression, ...] = ()
    """What a SELECT may write to mean it, the preferred first."""
    equals: frozenset[tree.Expression] = frozenset()
    """What is known to equal it, so that a join on any of these needs no new key."""
    nullable: bool = False
    wants_json: bool = False
    """Whether a result with this key should be written so that a NULL fits."""
    is_side: bool = False
    """Whether it only tells apart the two sides' rows of a FULL join that have a NULL key."""

    @classmethod
    def of(cls, index: int, node: tree.Expression, nullable: bool = False) -> "KeyPart":
        return cls(index, (node,), frozenset([node]), nullable)


@dataclass(frozen=True)
class Frame:
    step: nodes.Step
    slots: tuple[Slot, ...]
    key: tuple[KeyPart, ...]
    relations: Mapping[str, str]
    """For each alias, from left to right, what to call its relation in a message."""
    window: KeyWindow | None = None
    bounds: tuple[int, ...] = ()
    """The places of the start and the end of the key's window."""
    computed: Mapping[tree.Expression, Expression] = field(default_factory=dict)
    """Qualified expressions that the row already has the values for."""
    grouped: tuple["Frame", Scope] | None = None
    """After GROUP BY: the frame that names refer to, and what has become of its expressions."""
    one_row: bool = False
    """Whether it is a table of at most one row."""
    of_sources: bool = True
    """Whether it is made of streams and tables only, and of no subquery."""

    @property
    def is_table(self) -> bool:
        return nodes.is_table(self.step)

    @property
    def is_join(self) -> bool:
        return len(self.relations) > 1

    @property
    def named(self) -> "Frame":
        return self.grouped[0] if self.grouped else self

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, slot in enumerate(self.slots):
            if slot.name is not None:
                found.setdefault(slot.name, []).append(index)
        return found

    def matches(self, column: tree.ColumnRef) -> list[int]:
        named = self._by_name.get(column.name, [])
        found = [index for index in named if column.source in (None, self.slots[index].source)]
        return [index for index in found if self.slots[index].role != "hidden"] or found

    def find(self, column: tree.ColumnRef) -> int:
        if column.source is not None:
            self.check_alias(column.source, column.position)
        found = self.matches(column)
        if len(found) > 1:
            choices = [f"{self.slots[index].source}.{column.name}" for index in found]
            raise Rejected(
                f"more than one source has a column {column.name}",
                hint=f"write {' or '.join(choices)}",
                position=column.position,
            )
        if not found:
            raise self._no_such(column)
        return found[0]

    def check_alias(self, alias: str, position: Position | None) -> None:
        if alias not in self.relations:
            renamed = [each for each, name in self.relations.items() if name == alias]
            hint = nearest_name(renamed[0] if renamed else alias, list(self.relations))
            raise NotFound(
                f"the query reads no source called {alias}", hint=hint, position=position
            )

    def qualified(self, node: tree.Expression) -> tree.Expression:
        """With each column's source written out, so that equal meanings compare equal."""
        named = self.named

        def qualify(part: tree.Node) -> tree.Node | None:
            match part:
                case tree.Select():
                    return part
                case tree.ColumnRef(name) if len(found := named.matches(part)) == 1:
                    source = named.slots[found[0]].source
                    return tree.ColumnRef(name, source, position=part.position)
                # The DAYS in DATEADD(DAYS, n, d) stays bare, though a column may have that name.
                case tree.Call(_, (unit, count, time)) if is_unit(unit):
                    return replace(part, arguments=(unit, *map(self.qualified, (count, time))))
            return None

        return walking.rewrite(node, qualify)

    def column(self, index: int) -> ColumnAt:
        return ColumnAt(index, self.slots[index].type)

    @property
    def columns(self) -> tuple[ColumnAt, ...]:
        return tuple(map(self.column, range(len(self.slots))))

    def resolve(self, node: tree.Expression) -> Expression | None:
        may_be_computed = self.computed and not isinstance(node, tree.ColumnRef | tree.Constant)
        if may_be_computed and (known := self.computed.get(self.qualified(node))):
            return known
        if self.grouped:
            return self.grouped[1].resolve(node)
        return self.column(self.find(node)) if isinstance(node, tree.ColumnRef) else None

    def is_time(self, node: tree.Expression) -> bool:
        """Whether the node is a column that holds the time of a stream's record."""
        found = self.matches(node) if isinstance(node, tree.ColumnRef) else []
        return len(found) == 1 and self.slots[found[0]].is_time and not self.is_table

    def names_of_bound(self, index: int, bound: str) -> tuple[tree.Expression, ...]:
        """What a SELECT may write to mean a bound of the key's window."""
        if self.grouped:
            return tuple(tree.ColumnRef(bound, alias) for alias in (None, *self.relations))
        return (self.slots[index].reference,) if self.slots[index].name else ()

    def extended(self, step: nodes.Step, types: Iterable[SqlType]) -> "Frame":
        """After a step that appends columns."""
        return replace(self, step=step, slots=self.slots + tuple(map(Slot, types)))

    def filtered(self, predicate: Expression) -> "Frame":
        return replace(self, step=nodes.Filter(self.step, predicate))

    def knowing(self, node: tree.Expression, value: Expression) -> "Frame":
        return replace(self, computed={**self.computed, self.qualified(node): value})

    def _no_such(self, column: tree.ColumnRef) -> NotFound:
        aliases = [column.source] if column.source else list(self.relations)
        names = [self.relations[alias] for alias in aliases]
        owner = f"{names[0]} has no" if len(names) == 1 else f"none of {', '.join(names)} has a"
        known = [slot.name for slot in self.slots if slot.name and slot.source in aliases]
        hint = nearest_name(column.name, known)
        if column.name in WINDOW_BOUNDS:
            hint = "only a windowed source has it, or the result of a WINDOW clause"
        return NotFound(f"{owner} column {column.name}", hint=hint, position=column.position)


def is_unit(node: tree.Node) -> bool:
    """Whether it is a bare word that may be a unit of time."""
    is_bare = isinstance(node, tree.ColumnRef) and node.source is None
    return is_bare and isinstance(node, tree.ColumnRef) and node.name.removesuffix("S") in UNITS


def columns_in(node: tree.Node) -> list[tree.ColumnRef]:
    """Those outside its subqueries."""
    return list(walking.outermost(node, lambda part: isinstance(part, tree.ColumnRef)))


def scan(source: Source, alias: str) -> Frame:
    time = source.timestamp.name if source.timestamp and not source.timestamp.pattern else None
    slots = [
        Slot(c.type, c.name, alias, "hidden" if c.hidden else c.role, c.name == time)
        for c in source.columns
    ]
    for name, of in PSEUDOCOLUMNS.items():
        hidden = any(column.name == name for column in source.columns)
        slots.append(Slot(of, None if hidden else name, alias, "pseudo", name == "ROWTIME"))
    bounds = tuple(range(len(slots), len(slots) + len(WINDOW_BOUNDS))) if source.window else ()
    if source.window:
        slots += [Slot(BIGINT, name, alias, "window") for name in WINDOW_BOUNDS]
    key = tuple(
        KeyPart.of(index, slots[index].reference, nullable=source.derived)
        for index, column in enumerate(source.columns)
        if column.role == "key"
    )
    relations = {alias: source.name}
    return Frame(nodes.Scan(source), tuple(slots), key, relations, source.window, bounds)
