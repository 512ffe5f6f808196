"""The C map and its Python twin both behave as a dict does."""

import os
import sys
from random import Random

import pytest

from tailrace.runtime import key_map

needs_module = pytest.mark.skipif(
    not key_map.module and not os.environ.get("CI"), reason="it was not built"
)


def some_value(random):
    size = random.choice([0, 1, 7, 8, 9, 40, 300, 4096, 4097])
    return random.choice([None, [size], random.randbytes(size), random.randbytes(size % 50)])


def follow_a_dict(made, random):
    model = {}
    pool = [random.randbytes(random.choice([0, 1, 5, 70])) for _ in range(random.choice([9, 400]))]
    for _ in range(200):
        key, keys = random.choice(pool), random.choices(pool, k=random.choice([0, 3, 150]))
        step, count = random.random(), random.randrange(len(model) + 3)
        if step < 0.5:
            made[key] = model[key] = some_value(random)
        elif step < 0.6:
            values = [some_value(random) for _ in keys]
            made.put_many(keys, values)
            model.update(zip(keys, values, strict=True))
        elif step < 0.9 and key in model:
            assert made[key] == model.pop(key)
            del made[key]
        elif step > 0.99:
            made.clear()
            model.clear()
        elif step > 0.95:
            made.drop_oldest(count)
            model = dict(list(model.items())[count:])
        made.prefetch(keys)
        assert (len(made), key in made, made.get(key)) == (len(model), key in model, model.get(key))
        assert made.absent(keys, key) == [each for each in keys if each < key and each not in model]
        assert made.get_many(keys, keys) == list(map(model.get, keys, keys))
        items = list(model.items())[count : count + 20]
        assert made.columns(count, 20, b"p") == (
            [b"p" + k for k, _ in items],
            [v for _, v in items],
        )
    assert made.columns(0, len(model)) == (list(model), list(model.values()))
    made.drop_oldest(len(model))
    assert made.memory() == 0


@pytest.mark.parametrize(
    "make", [key_map.KeyMap, pytest.param(key_map.new_key_map, marks=needs_module)], ids=["py", "c"]
)
def test_a_map_follows_a_dict_through_random_changes(make):
    for seed in range(int(os.environ.get("FUZZ_SEEDS", 150)) // 10):
        follow_a_dict(make(), Random(seed))


@needs_module
def test_the_module_lets_go_of_its_values():
    value, made = [], key_map.new_key_map()
    before = sys.getrefcount(value)
    made.put_many([b"a", b"b", b"c", b"d"], [value] * 4)
    made[b"b"] = b"replaced by a longer value"
    del made[b"c"]
    made.drop_oldest(1)
    assert sys.getrefcount(value) == before + 1
    del made
    assert sys.getrefcount(value) == before


@needs_module
def test_the_module_refuses_what_is_not_a_key():
    made = key_map.new_key_map()
    for call in (made.get, made.__contains__, made.__delitem__, lambda key: made.prefetch([key])):
        with pytest.raises(TypeError, match="a key must be bytes"):
            call("text")
    with pytest.raises(KeyError):
        del made[b"absent"]
    with pytest.raises(IndexError):
        made.put_many([b"a"], [])
