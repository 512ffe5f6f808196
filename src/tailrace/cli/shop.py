"""The demo's shop: its SQL, its traffic, and a plain recomputation of what the SQL should give."""

from collections.abc import Iterator
from itertools import count
from random import Random

SETUP = """\
-- ksqlDB's dialect: two topics as tables, and a foreign-key join of them.
CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, value INT)
  WITH (KAFKA_TOPIC='orders', VALUE_FORMAT='JSON', PARTITIONS=2);
CREATE TABLE users (u_id INT PRIMARY KEY, name VARCHAR, last_name VARCHAR)
  WITH (KAFKA_TOPIC='users', VALUE_FORMAT='JSON', PARTITIONS=3);
CREATE TABLE enriched AS SELECT id, value, name FROM orders JOIN users ON user_id = u_id;

-- ClickHouse's dialect: a columnar table that follows the join, exactly once.
CREATE TABLE sales (id Int32, value Int32, name String)
  ENGINE = HaUniqueMergeTree('/shop/sales/{shard}', '{replica}') ORDER BY id UNIQUE KEY id;
CREATE MATERIALIZED VIEW load_sales TO sales AS SELECT id, value, name FROM streams.enriched;"""

REPORT = (
    "SELECT name, count() AS orders, sum(value) AS total FROM sales GROUP BY name ORDER BY name;"
)
EVERY_SALE = "SELECT id, value, name FROM sales ORDER BY id;"

_NAMES = ("Ash", "Birch", "Cedar", "Elm", "Hazel", "Maple", "Rowan", "Willow")
_LAST_NAMES = ("North", "East", "South", "West")
_USERS = 200
_MAX_ORDERS = 100_000

Value = dict[str, object] | None
Event = tuple[str, int, Value]
"""A topic, a key and a value. None deletes the key."""


class Shop:
    """Orders are placed, changed and cancelled, while users sign up, change name and leave."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = Random(seed)
        self._order_ids = count(1)
        self._open_orders: list[int] = []
        self._orders: dict[int, tuple[int, int]] = {}
        self._names: dict[int, str] = {}

    def opening(self) -> list[Event]:
        return [self._name_user(user) for user in range(_USERS)]

    def traffic(self, events: int) -> Iterator[Event]:
        for _ in range(events):
            chance, user = self._random.random(), self._random.randrange(_USERS)
            if chance < 0.002:
                self._names.pop(user, None)
                yield "users", user, None
            elif chance < 0.012:
                yield self._name_user(user)
            elif chance < 0.1 and self._orders:
                yield self._write_order(self._random.choice(self._open_orders), user)
            elif (chance < 0.16 and self._orders) or len(self._orders) >= _MAX_ORDERS:
                order = self._open_orders.pop(self._random.randrange(len(self._open_orders)))
                del self._orders[order]
                yield "orders", order, None
            else:
                self._open_orders.append(next(self._order_ids))
                yield self._write_order(self._open_orders[-1], user)

    def sales(self) -> list[tuple[int, int, str]]:
        """What `EVERY_SALE` should return."""
        return [
            (order, value, self._names[user])
            for order, (user, value) in sorted(self._orders.items())
            if user in self._names
        ]

    def _name_user(self, user: int) -> Event:
        self._names[user] = name = self._random.choice(_NAMES)
        return "users", user, {"name": name, "last_name": self._random.choice(_LAST_NAMES)}

    def _write_order(self, order: int, user: int) -> Event:
        value = self._random.randint(5, 200)
        self._orders[order] = user, value
        return "orders", order, {"user_id": user, "value": value}
