"""Aggregates that must know each value and how often it is there: DISTINCT, and MIN or MAX of rows
that can be taken back.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from tailrace.functions.aggregator import Aggregator
from tailrace.plan.expressions import AggregateCall
from tailrace.plan.logical import nodes
from tailrace.runtime.sorted_map import PAGE_ENTRIES, SortedMap, new_root
from tailrace.runtime.sorting import inverted, sortable
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode
from tailrace.schema import DOUBLE

_RECENT_VALUES = 20_000
_FEW_VALUES = 8

State = list[Any]
"""The inner aggregator's state, and the root of a map whose values are [count, arguments]."""


def counted(
    inner: Aggregator, call: AggregateCall, undone: bool, pages: Store | None
) -> Aggregator:
    """The aggregator for a call. `undone` says whether rows may be taken back.

    With no `pages`, its state is a partial result, which another task takes.
    """
    if pages is None:
        return _Gathered(inner.setup) if call.distinct else inner
    if undone and call.function in nodes.EXTREMES:
        return _Extreme(inner, call, pages)
    if not call.distinct:
        return inner
    is_plain = all(each.type != DOUBLE for each in call.arguments)
    return (_Growing if is_plain and not undone else Counted)(inner, pages)


class Counted(Aggregator):
    """Passes on only the first of equal values, and takes it back with the last."""

    def __init__(self, inner: Aggregator, pages: Store) -> None:
        super().__init__(inner.setup)
        self._inner = inner
        self._pages = pages
        self.add = self._add
        self.undo = self._undo if inner.undo else None

    def initial(self) -> State:
        return [self._inner.initial(), new_root()]

    def _key(self, arguments: tuple[Any, ...]) -> bytes:
        # Adding zero makes one value of 0.0 and -0.0.
        return encode([each + 0.0 if type(each) is float else each for each in arguments])

    def _count(self, state: State, arguments: tuple[Any, ...], change: int) -> int:
        values, key = SortedMap(self._pages, state[1]), self._key(arguments)
        count: int = (values.get(key) or [0])[0] + change
        if count > 0:
            values.put(key, [count, arguments])
        else:
            values.pop(key)
        return count

    def _add(self, state: State, *arguments: Any) -> State:
        if self._count(state, arguments, 1) == 1:
            state[0] = self._inner.add(state[0], *arguments)
        return state

    def _undo(self, state: State, *arguments: Any) -> State:
        assert self._inner.undo is not None
        if self._count(state, arguments, -1) == 0:
            state[0] = self._inner.undo(state[0], *arguments)
        return state

    def merge(self, earlier: State, later: State) -> State:
        for _, (_, arguments) in SortedMap(self._pages, later[1]).items():
            self._add(earlier, *arguments)
        self.discard(later)
        return earlier

    def add_gathered(self, state: State, values: Collection[Any]) -> None:
        for value in values:
            self._add(state, value)

    def result(self, state: State) -> Any:
        return self._inner.result(state[0])

    def discard(self, state: State) -> None:
        SortedMap(self._pages, state[1]).clear()


class _Growing(Counted):
    """Where nothing is taken back, the map needs only its keys, which are the packed arguments."""

    def __init__(self, inner: Aggregator, pages: Store) -> None:
        super().__init__(inner, pages)
        self._recent: dict[tuple[int, bytes], State] = {}
        """Values that large maps were just found to have, by the identity of their
        state. The state is kept so that no other can take that identity."""

    def _add(self, state: State, *arguments: Any) -> State:
        key = encode(arguments)
        keys, values, has_pages = root = state[1]
        if not has_pages and len(keys) < PAGE_ENTRIES:
            # Most groups have few values, and this is the whole of a small map's insertion.
            place = bisect_left(keys, key)
            if place < len(keys) and keys[place] == key:
                return state
            keys.insert(place, key)
            values.append(None)
        else:
            if (seen := (id(state), key)) in self._recent:
                return state
            if len(self._recent) >= _RECENT_VALUES:
                self._recent.clear()
            self._recent[seen] = state
            if not SortedMap(self._pages, root).add_keys([key]):
                return state
        state[0] = self._inner.add(state[0], *arguments)
        return state

    def add_gathered(self, state: State, values: Collection[Any]) -> None:
        if len(values) < _FEW_VALUES:
            for value in values:
                self._add(state, value)
            return
        by_key = {encode((value,)): value for value in values}
        for key in SortedMap(self._pages, state[1]).add_keys(sorted(by_key)):
            state[0] = self._inner.add(state[0], by_key[key])

    def merge(self, earlier: State, later: State) -> State:
        for key, _ in SortedMap(self._pages, later[1]).items():
            self._add(earlier, *decode(key))
        self.discard(later)
        return earlier


class _Gathered(Aggregator):
    """The set of a DISTINCT call's values, or None, for `Counted.add_gathered`."""

    inline_add = "{state} = {state} or set(); {state}.add({value})"

    def initial(self) -> None:
        return None

    def add(self, state: set[Any] | None, value: Any) -> set[Any]:
        return self.merge(state, {value})

    def merge(self, earlier: set[Any] | None, later: set[Any] | None) -> set[Any]:
        earlier = earlier or set()
        earlier |= later or set()
        return earlier


class _Extreme(Counted):
    """The values are sorted with the wanted ones first, so a result needs only the first few."""

    def __init__(self, inner: Aggregator, call: AggregateCall, pages: Store) -> None:
        super().__init__(inner, pages)
        self.undo = self._undo
        self._sortable = sortable(call.arguments[0].type)
        self._greatest = call.function != "MIN"
        self._wanted: int = call.options[0].value if call.options else 1
        self._repeats = call.function == "TOPK" and not call.distinct

    def _key(self, arguments: tuple[Any, ...]) -> bytes:
        key = self._sortable(arguments[0])
        return (inverted(key) if self._greatest else key) + encode(arguments[1:])

    def _add(self, state: State, *arguments: Any) -> State:
        if arguments[0] is not None and (self._count(state, arguments, 1) == 1 or self._repeats):
            state[0] = self._inner.add(state[0], *arguments)
        return state

    def _undo(self, state: State, *arguments: Any) -> State:
        if arguments[0] is not None and (self._count(state, arguments, -1) == 0 or self._repeats):
            state[0] = self._inner.initial()
            for each in islice(self._in_order(state), self._wanted):
                state[0] = self._inner.add(state[0], *each)
        return state

    def _in_order(self, state: State) -> Iterator[Any]:
        for _, (count, arguments) in SortedMap(self._pages, state[1]).items():
            yield from [arguments] * (min(count, self._wanted) if self._repeats else 1)
