"""Counts distinct values in bounded space: by their hashes at first, and then by HyperLogLog."""

import math
from typing import Any

from tailrace.functions.aggregator import Aggregator
from tailrace.functions.family import Family
from tailrace.functions.signatures import ANY
from tailrace.functions.values import digest
from tailrace.schema import BIGINT

family = Family("AGGREGATE", "AGGREGATE")

EXACT_UP_TO = 2000
_INDEX_BITS = 14
_REGISTERS = 1 << _INDEX_BITS
_MAX_RANK = 48
_BIAS = 0.7213 / (1 + 1.079 / _REGISTERS)

Sketch = list[Any]
"""The registers, how many are zero, and the sum of 2 ** (_MAX_RANK - register) over them."""
State = dict[int, None] | Sketch


@family.aggregate("COUNT_DISTINCT", [ANY], BIGINT)
class CountDistinct(Aggregator):
    """The number of distinct values that are not NULL. It is exact up to 2,000, and beyond that
    an estimate, typically within 1%."""

    def initial(self) -> State:
        return {}

    def add(self, state: State, value: Any) -> State:
        if value is None:
            return state
        return _with_hash(state, int.from_bytes(digest(value, 8)))

    def merge(self, earlier: State, later: State) -> State:
        if isinstance(later, dict):
            for hashed in later:
                earlier = _with_hash(earlier, hashed)
            return earlier
        if isinstance(earlier, dict):
            return self.merge(later, earlier)
        for index, rank in enumerate(later[0]):
            _raise_register(earlier, index, rank)
        return earlier

    def result(self, state: State) -> int:
        if isinstance(state, dict):
            return len(state)
        _, zeros, total = state
        estimate: float = _BIAS * _REGISTERS**2 * 2**_MAX_RANK / total
        if zeros and estimate <= 2.5 * _REGISTERS:
            estimate = _REGISTERS * math.log(_REGISTERS / zeros)
        return max(EXACT_UP_TO + 1, round(estimate))


def _with_hash(state: State, hashed: int) -> State:
    if isinstance(state, list):
        rank = 64 - _INDEX_BITS - (hashed >> _INDEX_BITS).bit_length() + 1
        _raise_register(state, hashed % _REGISTERS, min(rank, _MAX_RANK))
        return state
    state[hashed] = None
    if len(state) <= EXACT_UP_TO:
        return state
    sketch: Sketch = [bytes(_REGISTERS), _REGISTERS, _REGISTERS << _MAX_RANK]
    for each in state:
        _with_hash(sketch, each)
    return sketch


def _raise_register(sketch: Sketch, index: int, rank: int) -> None:
    registers, zeros, total = sketch
    if rank > (old := registers[index]):
        sketch[0] = registers[:index] + bytes([rank]) + registers[index + 1 :]
        sketch[1] = zeros - (old == 0)
        sketch[2] = total - (1 << _MAX_RANK - old) + (1 << _MAX_RANK - rank)
