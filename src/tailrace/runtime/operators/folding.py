"""Generates the functions that keep the groups of one GROUP BY.

A group's entry is a list: its latest timestamp, whether it is in the result (HAVING may hide it),
the carried values, and the state of each aggregate function.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from tailrace.functions import Registry
from tailrace.plan import nodes
from tailrace.runtime.expressions import ExpressionWriter
from tailrace.runtime.operators.base import Record
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.operators.code import block, define, names, tuple_of
from tailrace.runtime.shapes import width
from tailrace.runtime.state import Store

TIME, SHOWN = 0, 1

Group = list[Any]
Timing = Literal["each", "commit", "close"]
"""When a result is due: after each record, once a commit, or when its window closes."""
Fold = Callable[[Iterable[bytes], Iterable[Record], dict[bytes, Any]], list[Record]]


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
        key, columns = [*key, "start"], [*columns, "start", f"(start + {step.window.size_ms:d})"]
    bound = frozenset(index for index, column in enumerate(columns) if column not in results)
    return Entry(step, columns, [f"{tuple_of(results)} = row"], key, open_key, "other", bound)


class Folding:
    def __init__(self, step: nodes.Aggregate, functions: Registry, filtered: bool) -> None:
        self._step = step
        self._filtered = filtered
        self._writer = ExpressionWriter(functions)
        self._columns = names("c", width(step.input) - len(step.key))
        self._carried = [f"group[{SHOWN + 1 + place}]" for place in range(len(step.carried))]
        self._calls = [
            (place, self._writer.aggregate(call))
            for place, call in enumerate(step.calls, SHOWN + 1 + len(step.carried))
        ]

    def fold(self, store: Store, timing: Timing) -> Fold:
        """The loop that adds records to the groups in their slots, which must be loaded.

        It returns the results that are due, and notes in `changed` those that wait for a commit.
        """
        self._writer.namespace.update(cache=store.cache, dirty=store.dirty)
        body = [
            "group = get(slot)",
            *block("if group is None:", [f"group = cache[slot] = {self._fresh()}"]),
            *block(f"elif time > group[{TIME}]:", [f"group[{TIME}] = time"]),
            "dirty[slot] = group",
        ]
        if not self._filtered:
            body.append(f"group[{SHOWN}] = True")
        if nodes.is_table(self._step.input):
            undo = [f"{tuple_of(self._columns)} = old"]
            for place, call in self._calls:
                undo += call.undo(f"group[{place}]", self._columns)
            body += ["old, row = row", *block("if old is not None:", undo)]
            body += block("if row is not None:", self._add())
        else:
            body += self._add()
        if timing == "each":
            body.append(f"out.append((slot, {self._result()}, group[{TIME}], cause))")
        elif timing == "commit":
            body.append("changed[slot] = cause")
        loop = block("for slot, (_, row, time, cause) in zip(slots, records):", body)
        lines = ["out, get = [], cache.get", *loop, "return out"]
        fold: Fold = self._define("fold", "slots, records, changed", lines)
        return fold

    def results(self) -> Callable[[Iterable[tuple[bytes, Group, Any]]], list[Record]]:
        """From slots, their groups and causes, to records."""
        record = f"(slot, {self._result()}, group[{TIME}], cause)"
        results: Callable[..., list[Record]] = self._define(
            "results", "groups", [f"return [{record} for slot, group, cause in groups]"]
        )
        return results

    def combine(self) -> Callable[[list[Group], Any, int], Group]:
        """From the groups of some sessions, earliest first, a row and a time, to their union."""
        merge = [
            f"group[{place}] = {call.merge(f'group[{place}]', f'other[{place}]')}"
            for place, call in self._calls
        ]
        lines = [
            f"group = groups[0] if groups else {self._fresh()}",
            f"group[{TIME}] = time",
            *block("for other in groups[1:]:", merge),
            *self._add(),
            "return group",
        ]
        combine: Callable[..., Group] = self._define("combine", "groups, row, time", lines)
        return combine

    def _fresh(self) -> str:
        states = [call.initial() for _, call in self._calls]
        return f"[{', '.join(['time', 'False', *['None'] * len(self._carried), *states])}]"

    def _add(self) -> list[str]:
        lines = [f"{tuple_of(self._columns)} = row"]
        for target, expression in zip(self._carried, self._step.carried, strict=True):
            lines += self._writer.assign("carried", expression, self._columns)
            lines.append(f"{target} = carried")
        for place, call in self._calls:
            lines += call.add(f"group[{place}]", self._columns)
        return lines

    def _result(self) -> str:
        results = [call.result(f"group[{place}]") for place, call in self._calls]
        return tuple_of(self._carried + results)

    def _define(self, name: str, parameters: str, lines: list[str]) -> Any:
        return define(self._writer.namespace, name, parameters, lines)
