"""Generates the functions that keep the groups of one GROUP BY.

A group's entry is a `Group` with more fields: the carried values, and the state of each aggregate
function. That is one block of memory, which the garbage collector need not walk.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import msgspec

from tailrace.functions import Registry
from tailrace.plan.expressions import AggregateCall
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.runtime.code import block, define, names, tuple_of
from tailrace.runtime.expressions import ExpressionWriter
from tailrace.runtime.operators.aggregates.counted import Counted, counted
from tailrace.runtime.operators.base import Record
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.state import Store


class Group(msgspec.Struct, array_like=True, gc=False):
    time: int
    shown: bool
    """Whether it is in the result. HAVING may hide it."""
    due: Any
    """False, or the cause of a result that waits for the commit. It is stored only as False."""


Timing = Literal["each", "commit", "close"]
"""When a result is due: after each record, once a commit, or when its window closes."""
Fold = Callable[[Iterable[bytes], Iterable[Record]], list[Record]]


def states_of(group: Group) -> tuple[Any, ...]:
    return msgspec.structs.astuple(group)[len(Group.__struct_fields__) :]


class CallCode:
    """Source for one aggregate call, with its FILTER and DISTINCT."""

    def __init__(
        self, call: AggregateCall, writer: ExpressionWriter, pages: Store | None, undone: bool
    ) -> None:
        """`undone` says whether rows may be taken back."""
        self._filter = call.filter
        self._writer = writer
        self._inner = writer.aggregate(
            call, undone, lambda inner: counted(inner, call, undone, pages)
        )
        self.initial, self.merge = self._inner.initial, self._inner.merge
        self.result = self._inner.result
        aggregator = self._inner.aggregator
        self.can_undo = aggregator.undo is not None
        self.has_pages = isinstance(aggregator, Counted)
        self.discard = aggregator.discard if isinstance(aggregator, Counted) else lambda state: None

    def add(self, state: str, columns: Sequence[str]) -> list[str]:
        return self._filtered(self._inner.add(state, columns), columns)

    def undo(self, state: str, columns: Sequence[str]) -> list[str]:
        return self._filtered(self._inner.undo(state, columns), columns)

    def add_partial(self, state: str, partial: str) -> str:
        if isinstance(aggregator := self._inner.aggregator, Counted):
            return f"if {partial}: {self._writer.bind(aggregator.add_gathered)}({state}, {partial})"
        return f"{state} = {self.merge(state, partial)}"

    def _filtered(self, lines: list[str], columns: Sequence[str]) -> list[str]:
        if self._filter is None:
            return lines
        first, condition = self._writer.condition(self._filter, columns)
        return first + block(f"if {condition}:", lines)


def result_entry(step: nodes.Aggregate) -> Entry:
    """How a chain reads the results, whose keys are those of the groups' store."""
    key, results = names("k", len(step.key)), names("c", len(step.carried) + len(step.calls))
    columns, target = key + results, tuple_of(key)
    if step.window is None:
        open_key = [f"{target} = decode(key)"]
    elif step.window.kind == "SESSION":
        open_key = ["end, (start, packed) = decode(key)", f"{target} = decode(packed)"]
        key, columns = [*key, "start", "end"], [*columns, "start", "end"]
    else:
        open_key = [f"start, {target} = decode(key)"]
        end = "end_of(start)" if step.window.zone else f"(start + {step.window.size_ms:d})"
        key, columns = [*key, "start"], [*columns, "start", end]
    bound = frozenset(index for index, column in enumerate(columns) if column not in results)
    return Entry(step, columns, [f"{tuple_of(results)} = row"], key, open_key, "other", bound)


class Folding:
    """With no `pages`, its groups are partial results."""

    def __init__(
        self,
        step: nodes.Aggregate,
        functions: Registry,
        pages: Store | None,
        *,
        filtered: bool = False,
    ) -> None:
        self._step = step
        self._filtered = filtered
        fields = names("f", len(step.carried) + len(step.calls))
        self.shape = msgspec.defstruct("Group", fields, bases=(Group,))
        self._writer = ExpressionWriter(functions, {"Group": self.shape})
        self._columns = names("c", width(step.input) - len(step.key))
        self._carried = [f"group.{field}" for field in fields[: len(step.carried)]]
        of_table = nodes.is_table(step.input)
        calls = [CallCode(call, self._writer, pages, of_table) for call in step.calls]
        self._calls = list(zip(fields[len(step.carried) :], calls, strict=True))
        self.has_pages = any(call.has_pages for call in calls)
        size = step.size if of_table and not step.total else None
        self.size_field = None if size is None else self._calls[size][0]
        """Where a group counts its rows, if it ends with the last of them."""

    def empty(self) -> Group:
        group: Group = self._define("empty", "time", [f"return {self._fresh()}"])(0)
        group.shown = not self._filtered
        return group

    def discard(self, group: Group) -> None:
        """Frees what a group that has left its store kept elsewhere."""
        for field, call in self._calls:
            call.discard(getattr(group, field))

    def fold(self, store: Store, timing: Timing, *, of_partials: bool = False) -> Fold:
        """The loop that adds records to the groups in their slots, which must be loaded.

        It returns the results that are due, and marks the groups that wait for a commit. With
        `of_partials`, each record's row is the `states_of` a group.
        """
        self._writer.namespace.update(cache=store.cache, dirty=store.dirty)
        body = [
            "group = get(slot)",
            *block("if group is None:", [f"group = cache[slot] = {self._fresh()}"]),
            *block("elif time > group.time:", ["group.time = time"]),
        ]
        if timing == "commit":
            body += [*block("if group.due is False:", ["dirty[slot] = group"]), "group.due = cause"]
        else:
            body.append("dirty[slot] = group")
        if not self._filtered:
            body.append("group.shown = True")
        if nodes.is_table(self._step.input):
            undo = [f"{tuple_of(self._columns)} = old"]
            for field, call in self._calls:
                undo += call.undo(f"group.{field}", self._columns)
            body += ["old, row = row", *block("if old is not None:", undo)]
            body += block("if row is not None:", self._add())
        elif of_partials:
            for place, (field, call) in enumerate(self._calls):
                body.append(call.add_partial(f"group.{field}", f"row[{place}]"))
        else:
            body += self._add()
        if timing == "each":
            body.append(f"out.append((slot, {self._result()}, group.time, cause))")
        loop = block("for slot, (_, row, time, cause) in zip(slots, records):", body)
        lines = ["out, get = [], cache.get", *loop, "return out"]
        fold: Fold = self._define("fold", "slots, records", lines)
        return fold

    def results(self) -> Callable[[Iterable[tuple[bytes, Group, Any]]], list[Record]]:
        """From slots, their groups and causes, to records."""
        record = f"(slot, {self._result()}, group.time, cause)"
        results: Callable[..., list[Record]] = self._define(
            "results", "groups", [f"return [{record} for slot, group, cause in groups]"]
        )
        return results

    def take_due(self) -> Callable[[Iterable[tuple[bytes, Group | None]]], list[Record]]:
        """From some entries to the results that wait in them, which then wait no more."""
        take = [f"out.append((slot, {self._result()}, group.time, group.due))", "group.due = False"]
        body = block("if group is not None and group.due is not False:", take)
        lines = ["out = []", *block("for slot, group in entries:", body), "return out"]
        take_due: Callable[..., list[Record]] = self._define("take_due", "entries", lines)
        return take_due

    def combine(self) -> Callable[[list[Group], list[Record], int], Group]:
        """From the groups of some sessions, earliest first, records and a time, to their union."""
        merge = [
            f"group.{field} = {call.merge(f'group.{field}', f'other.{field}')}"
            for field, call in self._calls
        ]
        lines = [
            f"group = groups[0] if groups else {self._fresh()}",
            "group.time = time",
            *block("for other in groups[1:]:", merge),
            *block("for _, row, _, _ in records:", self._add()),
            "return group",
        ]
        combine: Callable[..., Group] = self._define("combine", "groups, records, time", lines)
        return combine

    def _fresh(self) -> str:
        states = [call.initial() for _, call in self._calls]
        return f"Group(time, False, False, {', '.join(['None'] * len(self._carried) + states)})"

    def _add(self) -> list[str]:
        lines = [f"{tuple_of(self._columns)} = row"]
        for target, expression in zip(self._carried, self._step.carried, strict=True):
            lines += self._writer.assign("carried", expression, self._columns)
            lines.append(f"{target} = carried")
        for field, call in self._calls:
            lines += call.add(f"group.{field}", self._columns)
        return lines

    def _result(self) -> str:
        results = [call.result(f"group.{field}") for field, call in self._calls]
        row = tuple_of(self._carried + results)
        return f"({row} if group.{self.size_field} else None)" if self.size_field else row

    def _define(self, name: str, parameters: str, lines: list[str]) -> Any:
        return define(self._writer.namespace, name, parameters, lines)
