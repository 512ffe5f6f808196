"""Seeded records of 100 to 200 bytes, and what a plain recomputation makes of them."""

import random
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

RECORDS_A_KEY = 10
RECORDS_A_MILLISECOND = 10
WINDOW_MS = 60_000
LARGE_RESPONSE = 50_000

_REGIONS = ["eu-west-1", "eu-north-1", "us-east-2", "us-west-1", "ap-south-1", "sa-east-1"]
_SERVICES = [f"{kind}-{n}" for kind in ("cart", "search", "auth", "billing") for n in range(25)]
_STATES = ["placed", "paid", "packed", "shipped", "delivered", "returned"]

encode = msgspec.json.Encoder().encode


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    timestamp: int


class Event(msgspec.Struct, gc=False):
    id: int
    ts: int
    user_id: int
    service: str
    region: str
    status: int
    latency: float
    size: int
    path: str


class Order(msgspec.Struct, gc=False):
    user_id: int
    amount: int
    state: str
    region: str
    item: str
    placed: int


class User(msgspec.Struct, gc=False):
    name: str
    email: str
    region: str
    joined: int


def _start_ms() -> int:
    """A recent time, since brokers and window stores expire old records."""
    return int(time.time() - 3600) * 1000


def events(count: int, users: int) -> Iterator[Message]:
    chance, start = random.Random(1).random, _start_ms()
    for number in range(count):
        at = start + number // RECORDS_A_MILLISECOND
        event = Event(
            id=number,
            ts=at,
            user_id=int(chance() * users),
            service=_SERVICES[int(chance() * len(_SERVICES))],
            region=_REGIONS[int(chance() * len(_REGIONS))],
            status=200 if chance() < 0.9 else 400 + int(chance() * 104),
            latency=round(chance() * 500, 2),
            size=int(chance() * 2 * LARGE_RESPONSE),
            path=f"/v1/items/{int(chance() * 10 ** (2 + number % 7))}",
        )
        yield Message("events", number.to_bytes(8), encode(event), at)


def shop(count: int, users: int) -> Iterator[Message]:
    """Every user once, then `count` changes: one in ten to a user, and the rest to orders."""
    chance, start = random.Random(2).random, _start_ms()
    for number in range(users + count):
        at = start + number // RECORDS_A_MILLISECOND
        region = _REGIONS[int(chance() * len(_REGIONS))]
        if number < users or chance() < 0.1:
            id = number if number < users else int(chance() * users)
            name = f"customer-{int(chance() * 1e9)}"
            user = encode(User(name, f"{name}@example.com", region, at))
            yield Message("users", id.to_bytes(4), user, at)
        else:
            id = int(chance() * 3 * users)
            # An order mostly stays with its user, and sometimes moves to another.
            user_id = id % users if chance() < 0.9 else int(chance() * users)
            state, item = _STATES[int(chance() * len(_STATES))], f"sku-{int(chance() * 1e8)}"
            order = encode(Order(user_id, int(chance() * 1e5), state, region, item, at))
            yield Message("orders", id.to_bytes(4), None if chance() < 0.02 else order, at)


def decoded_events(messages: list[Message]) -> Iterator[Event]:
    decode = msgspec.json.Decoder(Event).decode
    return (decode(message.value) for message in messages if message.value)


def large_responses(messages: list[Message]) -> dict[int, tuple[int, str, int]]:
    large = (event for event in decoded_events(messages) if event.size >= LARGE_RESPONSE)
    return {event.id: (event.user_id, event.service, event.size) for event in large}


def window_totals(messages: list[Message]) -> dict[tuple[int, int], tuple[int, int]]:
    totals: dict[tuple[int, int], tuple[int, int]] = {}
    for event in decoded_events(messages):
        key = event.user_id, event.ts - event.ts % WINDOW_MS
        count, total = totals.get(key, (0, 0))
        totals[key] = count + 1, total + event.size
    return totals


def joined_orders(messages: list[Message]) -> dict[int, tuple[int, str, str]]:
    latest: dict[str, dict[int, bytes | None]] = {"orders": {}, "users": {}}
    for message in messages:
        latest[message.topic][int.from_bytes(message.key)] = message.value
    read_order, read_user = (msgspec.json.Decoder(kind).decode for kind in (Order, User))
    orders = ((id, read_order(value)) for id, value in latest["orders"].items() if value)
    return {
        id: (order.amount, order.state, read_user(user).name)
        for id, order in orders
        if (user := latest["users"].get(order.user_id))
    }
