from random import Random

import pytest

from tailrace.runtime import sorted_map
from tailrace.runtime.sorted_map import SortedMap, new_root
from tailrace.runtime.state import MemoryDisk, State


@pytest.mark.parametrize("seed", range(3))
def test_keys_that_are_added_in_bulk_are_kept_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(sorted_map, "PAGE_ENTRIES", 4)
    random, disk, root, held = Random(seed), MemoryDisk(), new_root(), set()
    for _ in range(40):
        state = State(disk)
        keys = SortedMap(state.open(1), root)
        more = {random.randrange(600).to_bytes(2) for _ in range(random.randrange(40))}
        assert keys.add_keys(sorted(more)) == sorted(more - held)
        held |= more
        assert list(keys.items()) == [(key, None) for key in sorted(held)]
        disk.write(*state.take_changes())
