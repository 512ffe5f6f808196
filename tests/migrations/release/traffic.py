"""The shop's input, in rounds of ten seconds of event time.

A round changes the tables at its first instant, and then has the streams' records in time order. So
a stream's record joins the tables as its own round left them, and none is late.
"""

import json
import random
from typing import NamedTuple

START = 1_704_067_200_000
ROUND_MS = 10_000
USERS = range(1, 13)
PAGES = ["/", "/cart", "/help", "/news", "/shop"]
CURRENCIES = ["EUR", "GBP", "JPY"]


class Message(NamedTuple):
    topic: str
    key: int | str
    row: dict | str | None
    """Text stands for a damaged message, and None for a tombstone."""
    time: int

    @property
    def value(self):
        if not isinstance(self.row, dict):
            return self.row
        if self.topic in ("buys", "plans"):
            return ",".join(map(str, self.row.values()))
        return json.dumps(self.row)


def round_of(number):
    chance, start = random.Random(number), START + number * ROUND_MS
    times = sorted(chance.sample(range(start + 1, start + ROUND_MS), 45))
    buying = set(chance.sample(times, 15))
    return [
        *_table_changes(chance, number, start),
        *(_click(chance, chance.choice(USERS), at) for at in times if at not in buying),
        *(_buy(chance, chance.choice(USERS), at) for at in sorted(buying)),
        Message("buys", chance.choice(USERS), f"damaged in round {number}", times[-1]),
    ]


def closing_round(at):
    """Moves time in every partition of both streams, and in every task that reads them."""
    chance = random.Random(at)
    return [make(chance, user, at + user) for make in (_click, _buy) for user in USERS]


def by_topic(messages):
    topics = {}
    for message in messages:
        topics.setdefault(message.topic, []).append(message)
    return topics


def _table_changes(chance, number, at):
    def changes(topic, keys, count, make_row):
        for key in chance.sample(keys, count if number else len(keys) - 1):
            yield Message(topic, key, make_row() if chance.random() < 0.75 else None, at)

    def order():
        return {"user_id": chance.choice(USERS), "total": chance.randrange(4, 400) / 4}

    yield from changes("users", USERS, 4, lambda: {"name": f"name {chance.randrange(1000)}"})
    yield from changes("plans", USERS, 4, lambda: {"plan": f"plan {chance.randrange(1000)}"})
    yield from changes("orders", range(1, 51), 15, order)
    # The last currency never has a rate, and the last page never a title.
    rate = {"rate": chance.randrange(1, 100), "at": at}
    yield Message("rates", CURRENCIES[number % 2], None if number == 4 else rate, at)
    if number == 0:
        yield from (Message("pages", page, {"title": f"Title {page}"}, at) for page in PAGES[:-1])


def _click(chance, user, at):
    row = {
        "n": at - START,
        "page": chance.choice(PAGES),
        "item": chance.randrange(150),
        "tags": chance.sample(["new", "sale", "gift"], chance.randrange(3)),
        "ms": chance.randrange(100),
        "at": at,
    }
    return Message("clicks", user, row, at)


def _buy(chance, user, at):
    row = {
        "n": at - START,
        "item": chance.randrange(150),
        "currency": chance.choice(CURRENCIES),
        "amount": chance.randrange(300),
        "at": at,
    }
    return Message("buys", user, row, at)
