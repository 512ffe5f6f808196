"""How many trial runs it takes to find the messages that a view fails on."""

import json
import random

import pytest

from tailrace.delivery.consuming import search
from tailrace.delivery.consuming.search import FailureSearch
from tailrace.delivery.reading.reader import Reading
from tailrace.errors import BadRecord

SIZE = 5000
BAD = set(random.Random(1).sample(range(SIZE), SIZE // 100))


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(search, "_SECONDS", 600)


def trials_to_find(bad, value, reason, note=""):
    """As ClickHouse does, a trial reports its first bad row."""
    messages = [{"n": value(at) if at in bad else "1", "note": note} for at in range(SIZE)]
    reading, trials = Reading([json.dumps(message).encode() for message in messages]), []

    def attempt(group):
        trials.append(group)
        for at in group:
            if at in bad and at not in reading.failures:
                raise BadRecord(reason.format(value(at)))

    assert FailureSearch(reading, attempt).through(range(SIZE)) == SIZE
    assert reading.failures == {at: reason.format(value(at)) for at in bad}
    return len(trials)


@pytest.mark.parametrize("value", ["x{}".format, "n/a".format, "".format])
def test_an_error_that_quotes_the_value_leads_straight_to_it(value):
    assert trials_to_find(BAD, value, "Cannot parse string '{}' as UInt32", "-") < 3 * len(BAD)


def test_any_other_error_is_found_by_halving():
    assert trials_to_find(BAD, "0".format, "Division by zero") < 11 * len(BAD)


def test_a_value_that_good_messages_hold_too_condemns_none_and_is_soon_ignored():
    misled = trials_to_find(BAD, "x".format, "Cannot parse '{}'", note="x")
    assert misled <= trials_to_find(BAD, "x".format, "Cannot parse it") + 5


def test_a_block_that_fails_throughout_costs_one_trial_a_message():
    assert trials_to_find(range(SIZE), "x{}".format, "Cannot parse '{}'") == SIZE
