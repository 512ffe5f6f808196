"""What the planner knows of the rows at one step: their columns' names, and their key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tailrace.errors import NotFound, Position, Rejected
from tailrace.plan.catalog import nearest_name
from tailrace.plan.expressions import ColumnAt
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
    """The alias of the source that it comes from."""
    role: Literal["key", "value", "headers", "pseudo", "window"] = "value"

    @property
    def reference(self) -> tree.ColumnRef:
        assert self.name is not None
        return tree.ColumnRef(self.name, self.source)


@dataclass(frozen=True)
class KeyPart:
    """One column of the records' key. Its expressions are qualified."""

    index: int
    """A place in the row that holds it."""
    names: tuple[tree.Expression, ...]
    """What a SELECT may write to mean it, the preferred first."""
    equals: frozenset[tree.Expression]
    """What is known to equal it, so that a join on any of these needs no new key."""

    @classmethod
    def of(cls, index: int, node: tree.Expression) -> "KeyPart":
        return cls(index, (node,), frozenset([node]))


@dataclass(frozen=True)
class Frame:
    step: nodes.Step
    slots: tuple[Slot, ...]
    key: tuple[KeyPart, ...]
    sources: Mapping[str, Source]
    """By alias, from left to right."""
    window: KeyWindow | None = None
    computed: Mapping[tree.Expression, int] = field(default_factory=dict)
    """Qualified expressions whose values the row already holds."""

    @property
    def is_table(self) -> bool:
        return nodes.is_table(self.step)

    @property
    def is_join(self) -> bool:
        return len(self.sources) > 1

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, slot in enumerate(self.slots):
            if slot.name is not None:
                found.setdefault(slot.name, []).append(index)
        return found

    def matches(self, column: tree.ColumnRef) -> list[int]:
        named = self._by_name.get(column.name, [])
        return [index for index in named if column.source in (None, self.slots[index].source)]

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
        if alias not in self.sources:
            renamed = [each for each, source in self.sources.items() if source.name == alias]
            hint = nearest_name(renamed[0] if renamed else alias, list(self.sources))
            raise NotFound(
                f"the query reads no source called {alias}", hint=hint, position=position
            )

    def qualified(self, node: tree.Expression) -> tree.Expression:
        """With each column's source written out, so that equal meanings compare equal."""

        def qualify(part: tree.Node) -> tree.Node | None:
            match part:
                case tree.ColumnRef(name) if len(found := self.matches(part)) == 1:
                    return tree.ColumnRef(name, self.slots[found[0]].source, position=part.position)
                # The DAYS in DATEADD(DAYS, n, d) stays bare, though a column may have that name.
                case tree.Call(_, (tree.ColumnRef(word, None) as unit, count, time)) if (
                    word.removesuffix("S") in UNITS
                ):
                    return replace(part, arguments=(unit, *map(self.qualified, (count, time))))
            return None

        return walking.rewrite(node, qualify)

    def column(self, index: int) -> ColumnAt:
        return ColumnAt(index, self.slots[index].type)

    def resolve(self, node: tree.Expression) -> ColumnAt | None:
        if isinstance(node, tree.ColumnRef):
            return self.column(self.find(node))
        index = self.computed.get(self.qualified(node)) if self.computed else None
        return None if index is None else self.column(index)

    def _no_such(self, column: tree.ColumnRef) -> NotFound:
        aliases = [column.source] if column.source else list(self.sources)
        names = [self.sources[alias].name for alias in aliases]
        owner = f"{names[0]} has no" if len(names) == 1 else f"none of {', '.join(names)} has a"
        known = [slot.name for slot in self.slots if slot.name and slot.source in aliases]
        hint = nearest_name(column.name, known)
        if column.name in WINDOW_BOUNDS:
            hint = "only a windowed source has it, or the result of a WINDOW clause"
        return NotFound(f"{owner} column {column.name}", hint=hint, position=column.position)


def scan(source: Source, alias: str) -> Frame:
    slots = [Slot(column.type, column.name, alias, column.role) for column in source.columns]
    for name, of in PSEUDOCOLUMNS.items():
        hidden = any(column.name == name for column in source.columns)
        slots.append(Slot(of, None if hidden else name, alias, "pseudo"))
    if source.window:
        slots += [Slot(BIGINT, name, alias, "window") for name in WINDOW_BOUNDS]
    key = [KeyPart.of(i, slot.reference) for i, slot in enumerate(slots) if slot.role == "key"]
    return Frame(nodes.Scan(source), tuple(slots), tuple(key), {alias: source}, source.window)
