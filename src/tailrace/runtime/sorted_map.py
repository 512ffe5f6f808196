"""A sorted map of any size for one group, as a B+ tree whose pages are entries of a store.

The root is a plain list that its owner stores, so a small map costs no entry of its own. A page is
[keys, values, whether the values name further pages]. Pages split when full and go when empty.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from tailrace.runtime.state import Store

PAGE_ENTRIES = 32

Page = list[Any]

_LAST_ID = b"last"


def new_root() -> Page:
    return [[], [], False]


def next_number(store: Store, name: bytes, count: int = 1) -> int:
    """The first of `count` numbers that the store has not given out under this name."""
    last: int = store.get(name) or 0
    store.put(name, last + count)
    return last + 1


class SortedMap:
    """Changes alter the root in place, and its owner must then store it again."""

    def __init__(self, pages: Store, root: Page) -> None:
        self._pages = pages
        self.root = root

    def __bool__(self) -> bool:
        return bool(self.root[0])

    def _path(self, key: bytes) -> tuple[list[tuple[Page, int]], Page]:
        """The pages above the key's leaf, each with the place of the next, and that leaf."""
        path, page = [], self.root
        while page[2]:
            place = bisect_right(page[0], key, 1) - 1
            path.append((page, place))
            page = self._pages.get(page[1][place])
        return path, page

    def get(self, key: bytes) -> Any:
        keys, values, _ = self._path(key)[1]
        place = bisect_left(keys, key)
        return values[place] if place < len(keys) and keys[place] == key else None

    def put(self, key: bytes, value: Any) -> None:
        path, page = self._path(key)
        keys, values, _ = page
        place = bisect_left(keys, key)
        if place == len(keys) or keys[place] != key:
            keys.insert(place, key)
            values.insert(place, value)
        else:
            values[place] = value
        if path or len(keys) > PAGE_ENTRIES:
            self._store_changed(path, page)

    def add_keys(self, keys: list[bytes]) -> list[bytes]:
        """Takes sorted keys, which get None as their value, and returns those that were new."""
        added: list[bytes] = []
        done = 0
        while done < len(keys):
            path, page = self._path(keys[done])
            held, before = page[0], len(added)
            bounds = [above[0][place + 1] for above, place in path if place + 1 < len(above[0])]
            stop = bisect_left(keys, bounds[-1], done) if bounds else len(keys)
            while done < stop and len(held) <= PAGE_ENTRIES:
                place = bisect_left(held, key := keys[done])
                if place == len(held) or held[place] != key:
                    held.insert(place, key)
                    page[1].insert(place, None)
                    added.append(key)
                done += 1
            if len(added) > before:
                self._store_changed(path, page)
        return added

    def _store_changed(self, path: list[tuple[Page, int]], page: Page) -> None:
        for parent, place in reversed(path):
            self._pages.put(parent[1][place], page)
            if len(page[0]) <= PAGE_ENTRIES:
                return
            upper = _upper_half(page)
            parent[0].insert(place + 1, upper[0][0])
            parent[1].insert(place + 1, self._stored(upper))
            page = parent
        if len(page[0]) > PAGE_ENTRIES:
            upper = _upper_half(page)
            page[:] = [b"", upper[0][0]], [self._stored(page.copy()), self._stored(upper)], True

    def pop(self, key: bytes) -> Any:
        path, page = self._path(key)
        place = bisect_left(page[0], key)
        if place == len(page[0]) or page[0][place] != key:
            return None
        del page[0][place]
        value = page[1].pop(place)
        for parent, place in reversed(path):
            if page[0]:
                self._pages.put(parent[1][place], page)
                return value
            del parent[0][place]
            self._pages.delete(parent[1].pop(place))
            page = parent
        page[2] = page[2] and bool(page[0])
        return value

    def items(self, start: bytes = b"") -> Iterator[tuple[bytes, Any]]:
        """In order, from a key on. The map must not change meanwhile."""
        return self._items(self.root, start)

    def _items(self, page: Page, start: bytes) -> Iterator[tuple[bytes, Any]]:
        keys, values, has_pages = page
        if not has_pages:
            first = bisect_left(keys, start)
            yield from zip(keys[first:], values[first:], strict=True)
            return
        for name in values[bisect_right(keys, start, 1) - 1 :]:
            yield from self._items(self._pages.get(name), start)

    def clear(self) -> None:
        self._drop_below(self.root)
        self.root[:] = new_root()

    def _drop_below(self, page: Page) -> None:
        for name in page[1] if page[2] else ():
            self._drop_below(self._pages.get(name))
            self._pages.delete(name)

    def _stored(self, page: Page) -> bytes:
        name = next_number(self._pages, _LAST_ID).to_bytes(6)
        self._pages.put(name, page)
        return name


def _upper_half(page: Page) -> Page:
    """Takes it out of the page."""
    half = len(page[0]) // 2
    upper = [page[0][half:], page[1][half:], page[2]]
    del page[0][half:], page[1][half:]
    return upper
