"""Functions that apply a lambda. If it fails for one item, the whole result is NULL."""

from collections.abc import Callable
from typing import Any

from tailrace.functions.family import Family
from tailrace.functions.java.hash_order import in_hash_order
from tailrace.functions.signatures import ArrayOf, Generic, K, LambdaOf, MapOf, T, U, V
from tailrace.functions.values import budget
from tailrace.schema import BOOLEAN

family = Family("LAMBDA")

Function = Callable[..., Any]
Map = dict[Any, Any]
S = Generic("S")
_COPIED_AN_ITEM = 100


@family.function([ArrayOf(T), LambdaOf((T,), U)], ArrayOf(U))
def transform(array: list[Any], function: Function) -> list[Any]:
    """The results of the lambda for each item of an array."""
    with budget:
        budget.spend(len(array))
        return [budget.kept(function(item)) for item in array]


@family.function(
    [MapOf(K, V), LambdaOf((K, V), T), LambdaOf((K, V), U)], MapOf(T, U), name="TRANSFORM"
)
def transform_map(map: Map, new_key: Function, new_value: Function) -> Map:
    """For a map, one lambda gives each new key and another each new value."""
    with budget:
        budget.spend(len(map))
        kept = budget.kept
        result = {kept(new_key(*entry)): kept(new_value(*entry)) for entry in map.items()}
    if len(result) < len(map) or None in result:
        raise ValueError("the new keys must differ, and not be NULL")
    return result


@family.function([ArrayOf(T), LambdaOf((T,), BOOLEAN)], ArrayOf(T))
def filter_(array: list[Any], condition: Function) -> list[Any]:
    """The items of an array, or entries of a map, for which the lambda is true."""
    with budget:
        budget.spend(len(array))
        return [item for item in array if condition(item)]


@family.function([MapOf(K, V), LambdaOf((K, V), BOOLEAN)], MapOf(K, V), name="FILTER")
def filter_map(map: Map, condition: Function) -> Map:
    return dict(filter_(list(map.items()), lambda entry: condition(*entry)))


@family.function([ArrayOf(T), S, LambdaOf((S, T), S)], S, takes_nulls=True)
def reduce_(array: list[Any] | None, initial: Any, function: Function) -> Any:
    """Folds an array or a map into one value. The lambda takes the value so far and the next
    item, or key and value. A NULL array or map gives the initial value."""
    if initial is None or array is None:
        return initial
    state = initial
    with budget:
        budget.spend(len(array))
        for item in array:
            state = function(state, item)
            # Each state replaces the last, so it must fit, but costs only the time to copy it.
            budget.spend(budget.weight(state) // _COPIED_AN_ITEM)
    return state


@family.function([MapOf(K, V), S, LambdaOf((S, K, V), S)], S, name="REDUCE", takes_nulls=True)
def reduce_map(map: Map | None, initial: Any, function: Function) -> Any:
    return reduce_(in_hash_order(map or {}), initial, lambda state, entry: function(state, *entry))
