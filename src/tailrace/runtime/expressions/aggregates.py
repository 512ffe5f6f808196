"""Source that updates and reads the state of one aggregate."""

from collections.abc import Callable, Sequence

from tailrace.functions.aggregator import Aggregator
from tailrace.runtime.expressions.code import Code, Names, listed

Evaluate = Callable[[Code, Sequence[str]], tuple[list[str], str]]
"""Gives lines that evaluate an argument, and source that reads its value."""


class AggregateWriter:
    """`state` is any source that can be assigned to, such as `s0` or `states[0]`."""

    def __init__(
        self, aggregator: Aggregator, names: Names, arguments: Sequence[Code], evaluate: Evaluate
    ) -> None:
        self.aggregator = aggregator
        self._names = names
        self._arguments = arguments
        self._evaluate = evaluate

    def initial(self) -> str:
        if self.aggregator.inline_add:
            return self._names.constant(self.aggregator.initial()).source
        return f"{self._names.bind(self.aggregator.initial)}()"

    def add(self, state: str, columns: Sequence[str]) -> list[str]:
        return self._update(self.aggregator.add, self.aggregator.inline_add, state, columns)

    def undo(self, state: str, columns: Sequence[str]) -> list[str]:
        return self._update(self.aggregator.undo, self.aggregator.inline_undo, state, columns)

    def merge(self, earlier: str, later: str) -> str:
        return f"{self._names.bind(self.aggregator.merge)}({earlier}, {later})"

    def result(self, state: str) -> str:
        call = f"{self._names.bind(self.aggregator.result)}({state})"
        if self.aggregator.inline_add:
            return f"({self.aggregator.inline_result.format(state=state, call=call)})"
        return call

    def _update(
        self, method: object, inline: str | None, state: str, columns: Sequence[str]
    ) -> list[str]:
        evaluated = [self._evaluate(argument, columns) for argument in self._arguments]
        lines = [line for steps, _ in evaluated for line in steps]
        values = [value for _, value in evaluated]
        call = f"{self._names.bind(method)}({listed([state, *values])})"
        if inline is None:
            return [*lines, f"{state} = {call}"]
        temporary = self._names.temporary()
        update = inline.format(state=state, value=values[0], temporary=temporary, call=call)
        if self._arguments[0].nullable or self._arguments[0].fails:
            return [*lines, f"if {values[0]} is not None:", f"    {update}"]
        return [*lines, update]
