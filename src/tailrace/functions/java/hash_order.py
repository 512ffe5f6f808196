"""The order in which ksqlDB goes through a map: that of the HashMap it reads the map into."""

from functools import lru_cache
from typing import Any

_LONGEST_CACHED = 100


def _hash(key: str) -> int:
    code = 0
    for unit in memoryview(key.encode("utf-16")[2:]).cast("H"):
        code = (31 * code + unit) & 0xFFFFFFFF
    return code ^ (code >> 16)


_cached_hash = lru_cache(maxsize=4096)(_hash)


def in_hash_order(entries: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Keys that are not strings come first, in the order in which they were added."""
    buckets = 1 << max(0, len(entries) - 1).bit_length()
    if len(entries) > buckets * 3 // 4:
        buckets *= 2

    def bucket(entry: tuple[Any, Any]) -> int:
        key = entry[0]
        if not isinstance(key, str):
            return 0
        return (_cached_hash if len(key) <= _LONGEST_CACHED else _hash)(key) % buckets

    return sorted(entries.items(), key=bucket)
