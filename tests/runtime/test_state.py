from decimal import Decimal
from random import Random

import pytest

from tailrace.errors import UnknownVersion
from tailrace.runtime.state import MemoryDisk, State
from tailrace.runtime.values import after_prefix, decode, encode


@pytest.mark.parametrize("seed", range(5))
def test_a_store_acts_as_a_sorted_dict_through_commits_evictions_and_restarts(seed):
    random, disk = Random(seed), MemoryDisk()
    state, model = State(disk), {}
    state.open(1).put(b"\xff", "the neighbour before")
    store = state.open(2)
    state.open(3).put(b"", "the neighbour after")
    for step in range(3000):
        key, luck = random.randrange(400).to_bytes(2), random.random()
        if luck < 0.4:
            store.put(key, step)
            model[key] = step
        elif luck < 0.7:
            store.delete(key)
            model.pop(key, None)
        elif luck < 0.8:
            assert store.get(key) == model.get(key)
        elif luck < 0.99:
            stop = random.choice((None, random.randrange(400).to_bytes(2)))
            limit = random.choice((1, 20, 500))
            within = [(k, model[k]) for k in sorted(model) if key <= k < (stop or b"\xff")]
            assert store.scan(key, stop, limit) == within[:limit]
        else:
            disk.write(*state.take_changes())
            state.trim(random.choice((0, 5000, 1 << 20)))
            if random.random() < 0.3:
                state = State(disk)
                store = state.open(2)


def test_a_key_is_written_once_a_commit():
    state = State(MemoryDisk())
    store = state.open(1)
    store.put(b"first", 0)
    state.take_changes()
    for count in range(100):
        store.put(b"key", count)
    assert state.take_changes() == ([b"\x01key"], [encode(99)])
    assert state.take_changes() == ([], [])


def test_trimming_bounds_the_cache_and_loses_nothing():
    disk = MemoryDisk()
    state = State(disk)
    store = state.open(1)
    for number in range(1000):
        store.put(number.to_bytes(2), "x" * 100)
    disk.write(*state.take_changes())
    state.trim(50_000)
    assert 0 < state.cached_bytes <= 50_000
    assert store.get(bytes(2)) == "x" * 100


def test_state_of_an_unknown_version_is_refused():
    disk = MemoryDisk()
    disk.write([b"\x00version"], [encode(99)])
    with pytest.raises(UnknownVersion, match="version 99"):
        State(disk)


def test_values_keep_their_types():
    row = [Decimal("1.10"), "1.10", b"1", 2**63 - 1, 0.5, None, {"A": [Decimal("-3")]}, {1: True}]
    assert repr(decode(encode(row))) == repr(row)
    assert encode(Decimal("-0.0")) == encode(Decimal("0.0"))


def test_the_key_after_a_prefix():
    assert [after_prefix(p) for p in (b"ab", b"a\xff", b"\xff")] == [b"ac", b"b", None]


@pytest.mark.parametrize("restart", [False, True])
def test_keys_after_all_that_are_only_on_disk_are_not_looked_for(monkeypatch, restart):
    disk = MemoryDisk()
    state = State(disk)
    store = state.open(1)
    store.put(b"old", 1)
    state.open(2).put(b"zone of the next store", 1)
    disk.write(*state.take_changes())
    state.trim(0)
    if restart:
        store = State(disk).open(1)
    asked, get_many = [], disk.get_many
    monkeypatch.setattr(disk, "get_many", lambda keys: asked.extend(keys) or get_many(keys))
    assert (store.get(b"old"), store.get(b"young")) == (1, None)
    assert asked == [b"\x01old"]
