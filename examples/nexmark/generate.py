"""Seeded events of Nexmark's auction site. As a program, it sends them to a node's topics."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from random import Random
from string import ascii_lowercase
from typing import Any

import tailrace
from tailrace.client.connection import Connection

Event = dict[str, Any]

START_MS = 1_704_153_550_000
"""Shortly before a midnight, so that even a short run has two days in it."""

_FIRST_ID = 1000
# Of every 50 events, the first is a person, the next three are auctions, and the rest are bids.
_CYCLE, _AUCTIONS = 50, 3
_ACTIVE_PEOPLE, _OPEN_AUCTIONS, _HOT_FOR = 1000, 100, 100
_STATES = "AZ", "CA", "ID", "OR", "WA", "WY"
_CITIES = "Phoenix", "Los Angeles", "Boise", "Portland", "Seattle", "Cheyenne"
_HOT_CHANNELS = "Apple", "Google", "Facebook", "Baidu"


class _Site:
    def __init__(self, seed: int, per_second: int) -> None:
        self._random = Random(seed)
        self._per_second = per_second
        self._people = self._auctions = 0
        self._letters = "".join(self._random.choices(ascii_lowercase, k=4096))

    def event(self, number: int) -> tuple[str, Event]:
        now, place = START_MS + number * 1000 // self._per_second, number % _CYCLE
        if place == 0:
            return "person", self._person(now)
        return ("auction", self._auction(now)) if place <= _AUCTIONS else ("bid", self._bid(now))

    def _person(self, now: int) -> Event:
        self._people += 1
        id, place = _FIRST_ID + self._people - 1, self._random.randrange(len(_STATES))
        return {
            "id": id,
            "name": f"person {id}",
            "email_address": f"{self._text(7)}@example.com",
            "credit_card": " ".join(f"{self._random.randrange(10_000):04}" for _ in range(4)),
            "city": _CITIES[place],
            "state": _STATES[place],
            "date_time": now,
            "extra": self._text(120),
        }

    def _auction(self, now: int) -> Event:
        self._auctions += 1
        initial_bid = self._price()
        lifetime = _OPEN_AUCTIONS * _CYCLE * 1000 // (_AUCTIONS * self._per_second)
        return {
            "id": _FIRST_ID + self._auctions - 1,
            "item_name": self._text(20),
            "description": self._text(100),
            "initial_bid": initial_bid,
            "reserve": initial_bid + self._price(),
            "date_time": now,
            "expires": now + 1 + self._random.randrange(2 * lifetime + 1),
            "seller": self._choose(self._people, _ACTIVE_PEOPLE, hot_share=0.75),
            "category": 10 + self._random.randrange(5),
            "extra": self._text(330),
        }

    def _bid(self, now: int) -> Event:
        url = (
            f"https://example.com/{self._text(5)}/{self._text(5)}/{self._text(5)}/item.htm?query=1"
        )
        if self._random.random() < 0.5:
            channel = self._random.choice(_HOT_CHANNELS)
        else:
            number = self._random.randrange(10_000)
            channel = f"channel-{number}"
            url += f"&channel_id={number}" if number % 10 else ""
        return {
            "auction": self._choose(self._auctions, _OPEN_AUCTIONS, hot_share=0.5),
            "bidder": self._choose(self._people, _ACTIVE_PEOPLE, hot_share=0.75),
            "price": self._price(),
            "channel": channel,
            "url": url,
            "date_time": now,
            "extra": self._text(68),
        }

    def _choose(self, count: int, recent: int, hot_share: float) -> int:
        """The id that is hot at the moment, or any of the recent ones."""
        if self._random.random() < hot_share:
            return _FIRST_ID + (count - 1) // _HOT_FOR * _HOT_FOR
        return _FIRST_ID + self._random.randrange(max(count - recent, 0), count)

    def _price(self) -> int:
        """In cents, with every order of magnitude up to a million dollars as likely."""
        return round(100 * 10 ** (6 * self._random.random()))

    def _text(self, length: int) -> str:
        start = self._random.randrange(len(self._letters) - length)
        return self._letters[start : start + length]


def events(count: int, seed: int = 0, per_second: int = 1000) -> Iterator[tuple[str, Event]]:
    """Each with the name of its topic. `per_second` is by the events' own times."""
    return map(_Site(seed, per_second).event, range(count))


def send(connection: Connection, all_events: Iterator[tuple[str, Event]]) -> None:
    while batch := list(islice(all_events, 10_000)):
        by_topic = defaultdict(list)
        for topic, event in batch:
            by_topic[topic].append(event)
        for topic, messages in by_topic.items():
            connection.produce(topic, messages)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--url", default="http://localhost:8088")
    given = parser.parse_args()
    with tailrace.connect(given.url) as node:
        send(node, events(given.count, given.seed))
