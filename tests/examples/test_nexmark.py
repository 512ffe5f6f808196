"""Each Nexmark query gives the rows that SQLite computes from the same events."""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import pytest

import tailrace
from examples.nexmark.generate import events, send
from tailrace.log import Record
from tailrace.sql.script import split
from tests.support.plans import Local, Planned
from tests.support.waiting import eventually_equal

FOLDER = Path(__file__).parents[2] / "examples" / "nexmark"
LABELS = [(number, f"label {number}") for number in range(0, 10_000, 3)]

DAY = "date(date_time / 1000, 'unixepoch')"
MINUTE = "strftime('%H:%M', date_time / 1000, 'unixepoch')"
BANDS = "1", "price < 1e4", "price BETWEEN 1e4 AND 1e6 - 1", "price >= 1e6"
BIDS = ", ".join(f"sum({band})" for band in BANDS)
PEOPLE = ", ".join(
    f"count(DISTINCT iif({band}, {of}, NULL))" for of in ("bidder", "auction") for band in BANDS
)
DURING = "auction a, bid b WHERE id = auction AND b.date_time BETWEEN a.date_time AND expires"
SOLD = f"(SELECT id, seller, category, expires, max(price) AS final FROM {DURING} GROUP BY id)"
ITEM = (
    "item_name, description, initial_bid, reserve, a.date_time, expires, seller, category, a.extra"
)

RECOMPUTED = {
    0: "SELECT auction, bidder, price, date_time, extra FROM bid",
    1: "SELECT auction, bidder, price * 908 / 1e3, date_time, extra FROM bid",
    2: "SELECT auction, price FROM bid WHERE auction % 123 = 0",
    3: """SELECT name, city, state, a.id FROM auction a, person p
        WHERE seller = p.id AND category = 10 AND state IN ('OR', 'ID', 'CA')""",
    4: f"SELECT category, avg(final) FROM {SOLD} GROUP BY category",
    5: """WITH counts AS (
          SELECT auction, (date_time / 2000 - value) * 2000 AS starts, count(*) AS bids
          FROM bid, json_each('[0, 1, 2, 3, 4]') GROUP BY 1, 2)
        SELECT * FROM counts WHERE (starts, bids) IN (SELECT starts, max(bids) FROM counts GROUP BY 1)""",
    6: f"""SELECT seller, avg(final) FROM (
          SELECT *, row_number() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS n
          FROM {SOLD})
        WHERE n <= 10 GROUP BY seller""",
    7: """SELECT auction, price, bidder, date_time, extra FROM bid WHERE (date_time / 10000, price)
        IN (SELECT date_time / 10000, max(price) FROM bid GROUP BY 1)""",
    8: """SELECT id, name, date_time / 10000 * 10000 FROM person
        WHERE (id, date_time / 10000) IN (SELECT seller, date_time / 10000 FROM auction)""",
    9: f"""SELECT id, {ITEM}, bidder, price, min(b.date_time), b.extra FROM {DURING}
        AND (id, price) IN (SELECT id, final FROM {SOLD}) GROUP BY id""",
    10: f"SELECT auction, bidder, price, date_time, extra, {DAY}, {MINUTE} FROM bid",
    11: """WITH gaps AS (
          SELECT *, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
          FROM bid),
        numbered AS (
          SELECT *, total(gap > 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session
          FROM gaps)
        SELECT bidder, count(*), min(date_time), max(date_time) FROM numbered
        GROUP BY bidder, session""",
    12: """SELECT bidder, count(*), (date_time + 777) / 10000 * 10000 AS starts,
        (date_time + 10777) / 10000 * 10000 FROM bid GROUP BY bidder, starts""",
    13: """SELECT auction, bidder, price, date_time, 'label ' || (auction % 10000) FROM bid
        WHERE auction % 10000 % 3 = 0""",
    14: f"""SELECT auction, bidder, price * 908 / 1e3,
          CASE WHEN {MINUTE} < '07' OR {MINUTE} >= '20' THEN 'night' ELSE 'day' END,
          date_time, extra, length(extra) - length(replace(extra, 'c', ''))
        FROM bid WHERE price * 908 > 1e9 AND price * 908 < 5e10""",
    15: f"SELECT {DAY}, {BIDS}, {PEOPLE} FROM bid GROUP BY 1",
    16: f"SELECT channel, {DAY}, max({MINUTE}), {BIDS}, {PEOPLE} FROM bid GROUP BY 1, 2",
    17: f"""SELECT auction, {DAY}, {BIDS}, min(price), max(price), avg(price), sum(price)
        FROM bid GROUP BY 1, 2""",
    18: """SELECT auction, bidder, price, channel, url, max(date_time), extra FROM bid
        GROUP BY auction, bidder""",
    19: """SELECT * FROM (
          SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS n
          FROM bid) WHERE n <= 10""",
    20: f"""SELECT auction, bidder, price, channel, url, b.date_time, b.extra, {ITEM}
        FROM bid b, auction a WHERE auction = id AND category = 10""",
    21: """SELECT auction, bidder, price, channel, CASE channel WHEN 'Apple' THEN '0'
          WHEN 'Google' THEN '1' WHEN 'Facebook' THEN '2' WHEN 'Baidu' THEN '3'
          ELSE substr(channel, 9) END
        FROM bid WHERE channel NOT LIKE 'channel-%0'""",
    22: """SELECT auction, bidder, price, channel,
        substr(url, 21, 5), substr(url, 27, 5), substr(url, 33, 5) FROM bid""",
}


@pytest.fixture(scope="module", params=[10_000, pytest.param(100_000, marks=pytest.mark.soak)])
def site(request):
    """The events of 100 seconds."""
    return list(events(request.param, per_second=request.param // 100))


@pytest.fixture(scope="module")
def recomputed(site):
    database, by_topic = sqlite3.connect(":memory:"), defaultdict(list)
    for topic, event in site:
        by_topic[topic].append(event)
    for topic, rows in by_topic.items():
        database.execute(f"CREATE TABLE {topic} ({', '.join(rows[0])})")
        database.executemany(f"INSERT INTO {topic} VALUES (:{', :'.join(rows[0])})", rows)
    return lambda number: Counter(database.execute(RECOMPUTED[number]))


@pytest.fixture(scope="module")
def records(site):
    """In two partitions a topic, and written a little after they happened."""
    ends, found = Counter(), []
    labels = [("side_input", {"label": label}, b"%d" % id, 1) for id, label in LABELS]
    messages = labels + [(topic, event, None, event["date_time"] + 777) for topic, event in site]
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
    selected = re.sub(r"(?s).*?CREATE \w+ \w+ AS", "", query, count=1)
    assert planned.rows(output, planned.columns_of(selected), plain) == recomputed(number) != {}


def test_the_bids_land_in_a_columnar_table(site, recomputed, tmp_path):
    with tailrace.open(tmp_path, {"workers": 1}) as connection:
        for text in statements("sources") + statements("q10"):
            connection.execute(text)
        send(connection, iter(site))
        eventually_equal(
            lambda: connection.query("SELECT count() FROM q10").rows, [(recomputed(10).total(),)]
        )
        rows = connection.query("SELECT * REPLACE toString(day) AS day FROM q10").rows
    assert Counter(map(tuple, rows)) == recomputed(10)
