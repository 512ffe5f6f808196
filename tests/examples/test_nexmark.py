"""Each Nexmark query gives the rows that SQLite computes from the same events."""

import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

import tailrace
from examples.nexmark.generate import events, send
from examples.nexmark.recompute import DELAY_MS, LABELS, Recomputation
from tailrace.log import Record
from tailrace.sql.script import split
from tests.support.plans import Local, Planned
from tests.support.waiting import eventually_equal

FOLDER = Path(__file__).parents[2] / "examples" / "nexmark"


@pytest.fixture(scope="module", params=[10_000, pytest.param(100_000, marks=pytest.mark.soak)])
def site(request):
    """The events of 100 seconds."""
    return list(events(request.param, per_second=request.param // 100))


@pytest.fixture(scope="module")
def recomputed(site):
    return Recomputation(site).rows


@pytest.fixture(scope="module")
def records(site):
    """In two partitions a topic, and written a little after they happened."""
    ends, found = Counter(), []
    labels = [("side_input", {"label": label}, b"%d" % id, 1) for id, label in LABELS]
    messages = labels + [
        (topic, event, None, event["date_time"] + DELAY_MS) for topic, event in site
    ]
    for topic, value, key, time in messages:
        place = topic, (ends[topic, 0] + ends[topic, 1]) % 2
        found.append(Record(*place, ends[place], time, key, json.dumps(value).encode()))
        ends[place] += 1
    return found


def statements(name):
    return [piece.text for piece in split((FOLDER / f"{name}.sql").read_text())]


def plain(row):
    return tuple(float(value) if isinstance(value, Decimal) else value for value in row)


def test_events_come_in_the_benchmarks_proportions_and_some_are_hot(site):
    rounds = len(site) // 50
    shares = {"person": rounds, "auction": 3 * rounds, "bid": 46 * rounds}
    assert Counter(topic for topic, _ in site) == shares
    bidders = Counter(event["bidder"] for topic, event in site if topic == "bid")
    assert sum(count for _, count in bidders.most_common(20)) > 0.7 * shares["bid"]
    assert list(events(500)) == list(events(500)) != list(events(500, seed=1))


@pytest.mark.parametrize("number", [n for n in range(23) if n != 10])
def test_a_query_equals_its_recomputation(number, records, recomputed):
    (query,) = statements(f"q{number}")
    planned = Planned(*statements("sources"), query)
    local, output = Local(planned, coalesce=True), []
    topics = {source.topic for source in planned.plan.sources}
    wanted = [record for record in records if record.topic in topics]
    for start in range(0, len(wanted) + (size := len(records) // 5), size):
        out = local.feed(wanted[start : start + size], quiet=start >= len(wanted) or ())
        assert not out.dead_letters
        output += out.records("out")
    columns, expected = recomputed(number)
    assert planned.rows(output, columns, plain) == expected != {}


def test_the_bids_land_in_a_columnar_table(site, recomputed, tmp_path):
    _, expected = recomputed(10)
    with tailrace.open(tmp_path, {"workers": 1}) as connection:
        for text in statements("sources") + statements("q10"):
            connection.execute(text)
        send(connection, iter(site))
        eventually_equal(
            lambda: connection.query("SELECT count() FROM q10").rows, [(expected.total(),)]
        )
        rows = connection.query("SELECT * REPLACE toString(day) AS day FROM q10").rows
    assert Counter(map(tuple, rows)) == expected
