"""Gives a stage's generator the lines that evaluate expressions. None of them can raise."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tailrace.functions import Registry
from tailrace.functions.aggregator import Aggregator
from tailrace.plan.expressions import AggregateCall, Expression
from tailrace.runtime.expressions.aggregates import AggregateWriter
from tailrace.runtime.expressions.code import Code, Names, placed
from tailrace.runtime.expressions.emitter import Emitter
from tailrace.runtime.expressions.loading import load_aggregator


class ExpressionWriter:
    """`columns[i]` is source that reads column i, such as a local's name or `row[2]`.

    The lines must run with `namespace` as their globals. Names that start with `_x` are taken.
    """

    def __init__(self, registry: Registry, namespace: dict[str, Any] | None = None) -> None:
        self.namespace = {} if namespace is None else namespace
        self._registry = registry
        self._names = Names(self.namespace)
        self._emitter = Emitter(registry, self._names)

    def bind(self, value: object) -> str:
        """The name by which generated code can read the value."""
        return self._names.bind(value)

    def assign(self, target: str, expression: Expression, columns: Sequence[str]) -> list[str]:
        return self._assignment(target, self._emitter.whole(expression), columns)

    def value(self, expression: Expression, columns: Sequence[str]) -> tuple[list[str], str]:
        """Lines to run first, if any, and then source for the value."""
        return self._safe(self._emitter.whole(expression), columns)

    def condition(self, expression: Expression, columns: Sequence[str]) -> tuple[list[str], str]:
        """Like `value`, for an `if`: the source is truthy only if the expression is true."""
        return self._safe(self._emitter.condition(expression), columns)

    def aggregate(
        self,
        call: AggregateCall,
        undoes: bool = True,
        wrap: Callable[[Aggregator], Aggregator] = lambda inner: inner,
    ) -> AggregateWriter:
        """`undoes` is that of `Setup`. Stored state depends on it."""
        aggregator = wrap(load_aggregator(self._registry, call, undoes))
        codes = [self._emitter.whole(argument) for argument in call.arguments]
        return AggregateWriter(aggregator, self._names, codes, partial(self._safe, named=True))

    def _safe(
        self, code: Code, columns: Sequence[str], named: bool = False
    ) -> tuple[list[str], str]:
        if not code.fails and (code.simple or not named):
            return [], placed(code, columns)
        name = self._names.temporary()
        return self._assignment(name, code, columns), name

    def _assignment(self, target: str, code: Code, columns: Sequence[str]) -> list[str]:
        if not code.fails:
            return [f"{target} = {placed(code, columns)}"]
        return self._names.attempt(f"{target} =", placed(code, columns), code.label)
