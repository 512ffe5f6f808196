"""What each query should give, as SQLite computes it from all the events at once."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

LABELS = [(number, f"label {number}") for number in range(0, 10_000, 3)]
"""The rows of `side_input`."""
DELAY_MS = 777
"""How long after it happened each event must reach its topic, for `q12`."""

DAY = "date(date_time / 1000, 'unixepoch')"
MINUTE = "strftime('%H:%M', date_time / 1000, 'unixepoch')"
BANDS = {
    "": "1",
    "low_": "price < 1e4",
    "middle_": "price BETWEEN 1e4 AND 1e6 - 1",
    "high_": "price >= 1e6",
}
BIDS = ", ".join(f"sum({test}) AS {band}bids" for band, test in BANDS.items())
PEOPLE = ", ".join(
    f"count(DISTINCT iif({test}, {of}, NULL)) AS {band}{of}s"
    for of in ("bidder", "auction")
    for band, test in BANDS.items()
)
DURING = "auction a, bid b WHERE id = auction AND b.date_time BETWEEN a.date_time AND expires"
SOLD = f"(SELECT id, seller, category, expires, max(price) AS final FROM {DURING} GROUP BY id)"
ITEM = """item_name, description, initial_bid, reserve, a.date_time AS opened, expires, seller,
    category, a.extra"""

_QUERIES = {
    0: "SELECT auction, bidder, price, date_time, extra FROM bid",
    1: "SELECT auction, bidder, price * 908 / 1e3 AS price, date_time, extra FROM bid",
    2: "SELECT auction, price FROM bid WHERE auction % 123 = 0",
    3: """SELECT name, city, state, a.id FROM auction a, person p
        WHERE seller = p.id AND category = 10 AND state IN ('OR', 'ID', 'CA')""",
    4: f"SELECT category, avg(final) AS average FROM {SOLD} GROUP BY category",
    5: """WITH counts AS (
          SELECT auction, (date_time / 2000 - value) * 2000 AS starts, count(*) AS bids
          FROM bid, json_each('[0, 1, 2, 3, 4]') GROUP BY 1, 2)
        SELECT * FROM counts
        WHERE (starts, bids) IN (SELECT starts, max(bids) FROM counts GROUP BY 1)""",
    6: f"""SELECT seller, avg(final) AS average FROM (
          SELECT *, row_number() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS n
          FROM {SOLD})
        WHERE n <= 10 GROUP BY seller""",
    7: """SELECT auction, price, bidder, date_time, extra FROM bid WHERE (date_time / 10000, price)
        IN (SELECT date_time / 10000, max(price) FROM bid GROUP BY 1)""",
    8: """SELECT id, name, date_time / 10000 * 10000 AS starts FROM person
        WHERE (id, date_time / 10000) IN (SELECT seller, date_time / 10000 FROM auction)""",
    9: f"""SELECT id, {ITEM}, bidder, price, min(b.date_time) AS bid_time, b.extra AS bid_extra
        FROM {DURING} AND (id, price) IN (SELECT id, final FROM {SOLD}) GROUP BY id""",
    10: f"SELECT auction, bidder, price, date_time, extra, {DAY}, {MINUTE} FROM bid",
    11: """WITH gaps AS (
          SELECT *, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
          FROM bid),
        numbered AS (
          SELECT *, total(gap > 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session
          FROM gaps)
        SELECT bidder, count(*) AS bids, min(date_time) AS starts, max(date_time) AS ends
        FROM numbered GROUP BY bidder, session""",
    12: f"""SELECT bidder, count(*) AS bids, (date_time + {DELAY_MS}) / 10000 * 10000 AS starts,
        (date_time + {DELAY_MS}) / 10000 * 10000 + 10000 AS ends
        FROM bid GROUP BY bidder, starts""",
    13: """SELECT auction, bidder, price, date_time, 'label ' || (auction % 10000) AS label
        FROM bid WHERE auction % 10000 % 3 = 0""",
    14: f"""SELECT auction, bidder, price * 908 / 1e3 AS price,
          CASE WHEN {MINUTE} < '07' OR {MINUTE} >= '20' THEN 'night' ELSE 'day' END AS time_of_day,
          date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS c_count
        FROM bid WHERE price * 908 > 1e9 AND price * 908 < 5e10""",
    15: f"SELECT {DAY} AS day, {BIDS}, {PEOPLE} FROM bid GROUP BY 1",
    16: f"""SELECT channel, {DAY} AS day, max({MINUTE}) AS minute, {BIDS}, {PEOPLE}
        FROM bid GROUP BY 1, 2""",
    17: f"""SELECT auction, {DAY} AS day, {BIDS}, min(price) AS least, max(price) AS most,
        avg(price) AS average, sum(price) AS total FROM bid GROUP BY 1, 2""",
    18: """SELECT auction, bidder, price, channel, url, max(date_time) AS date_time, extra FROM bid
        GROUP BY auction, bidder""",
    19: """SELECT * FROM (
          SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
          FROM bid) WHERE place <= 10""",
    20: f"""SELECT auction, bidder, price, channel, url, b.date_time AS bid_time,
        b.extra AS bid_extra, {ITEM} FROM bid b, auction a WHERE auction = id AND category = 10""",
    21: """SELECT auction, bidder, price, channel, CASE channel WHEN 'Apple' THEN '0'
          WHEN 'Google' THEN '1' WHEN 'Facebook' THEN '2' WHEN 'Baidu' THEN '3'
          ELSE substr(channel, 9) END AS channel_id
        FROM bid WHERE channel NOT LIKE 'channel-%0'""",
    22: """SELECT auction, bidder, price, channel,
        substr(url, 21, 5) AS first, substr(url, 27, 5) AS second, substr(url, 33, 5) AS third
        FROM bid""",
}


class Recomputation:
    def __init__(self, events: Iterable[tuple[str, dict[str, Any]]]) -> None:
        self._database, by_topic = sqlite3.connect(":memory:"), defaultdict(list)
        for topic, event in events:
            by_topic[topic].append(event)
        for topic, rows in by_topic.items():
            self._database.execute(f"CREATE TABLE {topic} ({', '.join(rows[0])})")
            self._database.executemany(f"INSERT INTO {topic} VALUES (:{', :'.join(rows[0])})", rows)

    def rows(self, number: int) -> tuple[list[str], Counter[tuple[Any, ...]]]:
        """The names of a query's columns, and its rows."""
        cursor = self._database.execute(_QUERIES[number])
        return [column[0] for column in cursor.description], Counter(cursor)
