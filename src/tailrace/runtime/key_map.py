"""The map in which state is cached: from bytes to any value, in order of insertion."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from tailrace import native

_ENTRY_BYTES = 130
_SAMPLE = 64


class KeyMap:
    """`_key_map.c` has the same methods, in a quarter of the memory for each entry."""

    def __init__(self) -> None:
        self._entries: dict[bytes, Any] = {}
        self.get: Callable[[bytes], Any] = self._entries.get

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def __getitem__(self, key: bytes) -> Any:
        return self._entries[key]

    def __setitem__(self, key: bytes, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: bytes) -> None:
        del self._entries[key]

    def clear(self) -> None:
        self._entries.clear()

    def prefetch(self, keys: Sequence[bytes], /) -> None:
        """A hint that these keys are about to be used. Every method that takes many gives it."""

    def absent(self, keys: Sequence[bytes], stop: bytes, /) -> list[bytes]:
        """Those of the keys that are less than `stop` and have no entry."""
        return [key for key in keys if key < stop and key not in self._entries]

    def get_many(self, keys: Sequence[bytes], defaults: Sequence[Any], /) -> list[Any]:
        return list(map(self._entries.get, keys, defaults))

    def put_many(self, keys: Sequence[bytes], values: Sequence[Any], /) -> None:
        self._entries.update(zip(keys, values, strict=True))

    def columns(
        self, start: int, count: int, prefix: bytes = b"", /
    ) -> tuple[list[bytes], list[Any]]:
        """The keys, each after `prefix`, and the values of some entries from a position on."""
        if (rest := len(self) - start) <= count:
            # A dict is walked from either end, and this is the shorter way.
            items = list(islice(reversed(self._entries.items()), max(rest, 0)))[::-1]
        else:
            items = list(islice(self._entries.items(), start, start + count))
        return [prefix + key for key, _ in items], [value for _, value in items]

    def drop_oldest(self, count: int, /) -> None:
        for key in list(islice(self._entries, count)):
            del self._entries[key]

    def memory(self) -> int:
        """About how many bytes it takes, with those of its values that are bytes."""
        sample = list(islice(reversed(self._entries.items()), _SAMPLE))
        size = sum(len(key) + (len(value) if type(value) is bytes else 0) for key, value in sample)
        return len(self) * (_ENTRY_BYTES + size // max(len(sample), 1))


module = native.load("tailrace.runtime._key_map")
new_key_map: Callable[[], KeyMap] = module.KeyMap if module else KeyMap


def has_native_state() -> bool:
    return module is not None
