"""Functions of maps."""

from itertools import zip_longest
from typing import Any

from tailrace.functions.family import Family
from tailrace.functions.java.hash_order import in_hash_order
from tailrace.functions.signatures import ArrayOf, Derived, K, MapOf, V
from tailrace.schema import BOOLEAN, ArrayType, Field, StructType

family = Family("MAP")

Map = dict[Any, Any]
_MAP = MapOf(K, V)
_ENTRIES = Derived(
    "ARRAY<STRUCT<K K, V V>>",
    lambda types: ArrayType(StructType((Field("K", types[0].key), Field("V", types[0].value)))),
)


@family.function([_MAP], ArrayOf(K))
def map_keys(map: Map) -> list[Any]:
    """The keys, in the order of Java's HashMap."""
    return [key for key, _ in in_hash_order(map)]


@family.function([_MAP], ArrayOf(V))
def map_values(map: Map) -> list[Any]:
    """The values, in the order of MAP_KEYS."""
    return [value for _, value in in_hash_order(map)]


@family.function([_MAP, _MAP], _MAP, takes_nulls=True)
def map_union(left: Map | None, right: Map | None) -> Map | None:
    """The entries of both maps. For a key in both, the second wins. NULL only if both are."""
    return None if left is None and right is None else (left or {}) | (right or {})


@family.function([ArrayOf(K), ArrayOf(V)], _MAP)
def as_map(keys: list[Any], values: list[Any]) -> Map:
    """A map of each key to the value at its position, or to NULL if the values end sooner."""
    entries = zip_longest(keys, values[: len(keys)])
    return {key: value for key, value in entries if key is not None}


@family.function([_MAP, BOOLEAN], _ENTRIES)
def entries(map: Map, sorted_: bool) -> list[Map]:
    """The entries as structs with the fields K and V, in the order of their keys if `sorted`."""
    pairs = sorted(map.items()) if sorted_ else in_hash_order(map)
    return [{"K": key, "V": value} for key, value in pairs]
