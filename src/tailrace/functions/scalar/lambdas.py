"""Functions that apply a lambda. If it fails for one item, the whole result is NULL."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tailrace.functions.family import Family
from tailrace.functions.java.hash_order import in_hash_order
from tailrace.functions.signatures import ArrayOf, Generic, K, LambdaOf, MapOf, T, U, V
from tailrace.schema import BOOLEAN

family = Family("LAMBDA")

Function = Callable[..., Any]
Map = dict[Any, Any]
S = Generic("S")


@family.function([ArrayOf(T), LambdaOf((T,), U)], ArrayOf(U))
def transform(array: list[Any], function: Function) -> list[Any]:
    """The results of the lambda for each item of an array."""
    return list(map(function, array))


@family.function(
    [MapOf(K, V), LambdaOf((K, V), T), LambdaOf((K, V), U)], MapOf(T, U), name="TRANSFORM"
)
def transform_map(map: Map, new_key: Function, new_value: Function) -> Map:
    """For a map, one lambda gives each new key and another each new value."""
    result = {new_key(key, value): new_value(key, value) for key, value in map.items()}
    if len(result) < len(map) or None in result:
        raise ValueError("the new keys must differ, and not be NULL")
    return result


def _holds(verdict: bool | None) -> bool:
    if verdict is None:
        raise ValueError("the condition is NULL")
    return verdict


@family.function([ArrayOf(T), LambdaOf((T,), BOOLEAN)], ArrayOf(T))
def filter_(array: list[Any], condition: Function) -> list[Any]:
    """The items of an array, or entries of a map, for which the lambda is true."""
    return [item for item in array if _holds(condition(item))]


@family.function([MapOf(K, V), LambdaOf((K, V), BOOLEAN)], MapOf(K, V), name="FILTER")
def filter_map(map: Map, condition: Function) -> Map:
    return {key: value for key, value in map.items() if _holds(condition(key, value))}


@family.function([ArrayOf(T), S, LambdaOf((S, T), S)], S, takes_nulls=True)
def reduce_(array: list[Any] | None, initial: Any, function: Function) -> Any:
    """Folds an array or a map into one value. The lambda takes the value so far and the next
    item, or key and value. A NULL array or map gives the initial value."""
    return None if initial is None else reduce(function, array or (), initial)


@family.function([MapOf(K, V), S, LambdaOf((S, K, V), S)], S, name="REDUCE", takes_nulls=True)
def reduce_map(map: Map | None, initial: Any, function: Function) -> Any:
    return reduce_(in_hash_order(map or {}), initial, lambda state, entry: function(state, *entry))
