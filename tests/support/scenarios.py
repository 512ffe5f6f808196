"""Golden scenarios: a query, its input, and every record that it must write.

An input is (source, key, row, timestamp), and an output is (key, row, timestamp).
"""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from tests.support.plans import In, Planned, declare, final_table

SALES = "STREAM sales (shop STRING KEY, item STRING, amount INT)"
CLICKS = "STREAM clicks (id INT KEY, page STRING)"
VIEWS = "STREAM views (id INT KEY, ad STRING)"
USERS = "TABLE users (id INT PRIMARY KEY, name STRING)"
PLANS = "TABLE plans (id INT PRIMARY KEY, tier STRING)"
ORDERS = "TABLE orders (id INT PRIMARY KEY, user_id INT, total INT)"


@dataclass(frozen=True)
class Scenario:
    name: str
    sources: tuple[str, ...]
    query: str
    inputs: list
    outputs: list
    spreads: bool = True
    """Whether several partitions give the same rows. Each partition has its own clock."""

    def statements(self, partitions=(1,)):
        """The sources take their partition counts from `partitions` in turn."""
        counts = partitions * len(self.sources)
        return [*map(declare, self.sources, counts), f"CREATE {self.query};"]

    def outcome(self, changes):
        """What does not depend on how the input was read."""
        return final_table(changes) if self.query.startswith("TABLE") else Counter(changes)

    def planned(self, partitions=(1,)):
        return Planned(*self.statements(partitions))


def sale(shop, amount, time, item="tea"):
    return "sales", shop, (item, amount), time


STATELESS = [
    Scenario(
        "filter drops null values",
        (SALES,),
        "STREAM out AS SELECT shop, amount * 2 AS twice FROM sales WHERE amount > 1",
        [sale("a", 1, 1), sale("a", 2, 2), ("sales", "b", None, 3), sale(None, 5, 4)],
        [("a", (4,), 2), (None, (10,), 4)],
    ),
    Scenario(
        "projection keeps null values",
        (SALES,),
        "STREAM out AS SELECT shop, ROWTIME + amount AS t FROM sales",
        [sale("a", 1, 10), ("sales", "b", None, 30), sale("c", None, 40)],
        [("a", (11,), 10), ("b", None, 30), ("c", (None,), 40)],
    ),
    Scenario(
        "partition by a value",
        (SALES,),
        "STREAM out AS SELECT item, shop FROM sales PARTITION BY item",
        [sale("a", 1, 1), sale("b", 1, 2, item=None), ("sales", "c", None, 3)],
        [("tea", ("a",), 1), (None, ("b",), 2), (None, None, 3)],
    ),
    Scenario(
        "partition by the key rekeys a null value",
        (CLICKS,),
        "STREAM out AS SELECT id + 1 AS next, page FROM clicks PARTITION BY id + 1",
        [("clicks", 1, ("home",), 1), ("clicks", 5, None, 2)],
        [(2, ("home",), 1), (6, None, 2)],
    ),
    Scenario(
        "a null value keeps the parts of its new key that come from the old",
        (SALES,),
        "STREAM out AS SELECT item, shop, amount FROM sales PARTITION BY item, shop",
        [sale("a", 1, 1), ("sales", "b", None, 2)],
        [(("tea", "a"), (1,), 1), ((None, "b"), None, 2)],
    ),
    Scenario(
        "table functions pad the shorter array",
        ("STREAM lists (id INT KEY, a ARRAY<INT>, b ARRAY<STRING>)",),
        "STREAM out AS SELECT id, EXPLODE(a) AS x, EXPLODE(b) AS y FROM lists",
        [("lists", 1, ([1, 2], ["p"]), 1), ("lists", 2, (None, []), 2), ("lists", 3, None, 3)],
        [(1, (1, "p"), 1), (1, (2, None), 1)],
    ),
    Scenario(
        "table filter deletes only what it let in",
        (ORDERS,),
        "TABLE out AS SELECT id, total FROM orders WHERE total > 5",
        [
            ("orders", 1, (7, 1), 1),
            ("orders", 1, (7, 9), 2),
            ("orders", 1, (7, 2), 3),
            ("orders", 1, None, 4),
            ("orders", 2, (7, 6), 5),
            ("orders", 2, None, 6),
        ],
        [(1, (9,), 2), (1, None, 3), (2, (6,), 5), (2, None, 6)],
    ),
]

AGGREGATES = [
    Scenario(
        "null is a group, and a group keeps its latest time",
        (SALES,),
        "TABLE out AS SELECT item, COUNT(*) AS n, SUM(amount) AS s FROM sales GROUP BY item",
        [sale("a", 1, 5), sale("b", 2, 3), sale("a", 4, 6, None), sale("a", None, 7, "jam")],
        [("tea", (1, 1), 5), ("tea", (2, 3), 5), (None, (1, 4), 6), ("jam", (1, None), 7)],
    ),
    Scenario(
        "group by decimals and several columns",
        ("STREAM prices (id INT KEY, price DECIMAL(4, 2), unit STRING)",),
        "TABLE out AS SELECT price, unit, SUM(price) AS s FROM prices GROUP BY price, unit",
        [("prices", n, (Decimal("1.50"), "kg"), n) for n in (1, 2)],
        [((Decimal("1.50"), "kg"), (Decimal(s),), n) for n, s in ((1, "1.50"), (2, "3.00"))],
    ),
    Scenario(
        "having deletes a group once",
        (SALES,),
        "TABLE out AS SELECT shop, SUM(amount) AS s FROM sales GROUP BY shop HAVING SUM(amount)>5",
        [sale("a", amount, time) for time, amount in enumerate((3, 3, -2, -1, 9))],
        [("a", (6,), 1), ("a", None, 2), ("a", (12,), 4)],
    ),
    Scenario(
        "a table's groups undo old rows",
        (ORDERS,),
        "TABLE out AS SELECT user_id, SUM(total) AS s FROM orders GROUP BY user_id",
        [
            ("orders", 1, (7, 10), 1),
            ("orders", 2, (7, 5), 2),
            ("orders", 1, (7, 20), 3),
            ("orders", 1, (8, 20), 4),
            ("orders", 2, None, 5),
        ],
        [(7, (10,), 1), (7, (15,), 2), (7, (25,), 3), (7, (5,), 4), (8, (20,), 4), (7, None, 5)],
    ),
]


def windowed(window, ending=""):
    return f"TABLE out AS SELECT shop, SUM(amount) AS s FROM sales {window} GROUP BY shop {ending}"


WINDOWS = [
    Scenario(
        "tumbling windows close after their grace",
        (SALES,),
        windowed("WINDOW TUMBLING (SIZE 10 MILLISECONDS, GRACE PERIOD 5 MILLISECONDS)"),
        [sale("a", 1, time) for time in (0, 14, 9, 15, 8)],
        [
            (In("a", 0, 10), (1,), 0),
            (In("a", 10, 20), (1,), 14),
            (In("a", 0, 10), (2,), 9),
            (In("a", 10, 20), (2,), 15),
        ],
        spreads=False,
    ),
    Scenario(
        "hopping windows overlap",
        (SALES,),
        windowed("WINDOW HOPPING (SIZE 10 MILLISECONDS, ADVANCE BY 5 MILLISECONDS)"),
        [sale("a", 1, 2), sale("a", 2, 7), sale("b", 4, 10)],
        [
            (In("a", 0, 10), (1,), 2),
            (In("a", 0, 10), (3,), 7),
            (In("a", 5, 15), (2,), 7),
            (In("b", 5, 15), (4,), 10),
            (In("b", 10, 20), (4,), 10),
        ],
    ),
    Scenario(
        "emit final gives every closed window however far time jumps",
        (SALES,),
        windowed("WINDOW TUMBLING (SIZE 10 MILLISECONDS)", "HAVING SUM(amount) > 1 EMIT FINAL"),
        [sale("b", 2, 1), sale("a", 2, 2), sale("c", 1, 3), sale("a", 3, 9), sale("a", 7, 9000)],
        [(In("a", 0, 10), (5,), 9), (In("b", 0, 10), (2,), 1)],
        spreads=False,
    ),
    Scenario(
        "a record bridges two sessions",
        (SALES,),
        windowed("WINDOW SESSION (5 MILLISECONDS, GRACE PERIOD 20 MILLISECONDS)"),
        [sale("a", 1, 0), sale("a", 2, 10), sale("a", 4, 5), sale("a", 8, 99), sale("a", 9, 11)],
        [
            (In("a", 0, 0), (1,), 0),
            (In("a", 10, 10), (2,), 10),
            (In("a", 0, 0), None, 0),
            (In("a", 10, 10), None, 10),
            (In("a", 0, 10), (7,), 10),
            (In("a", 99, 99), (8,), 99),
        ],
        spreads=False,
    ),
    Scenario(
        "final sessions wait for the gap",
        (SALES,),
        windowed("WINDOW SESSION (5 MILLISECONDS)", "EMIT FINAL"),
        [sale("a", 1, 0), sale("a", 2, 4), sale("b", 4, 9), sale("b", 8, 10)],
        [(In("a", 0, 4), (3,), 4)],
        spreads=False,
    ),
]

STREAMS = [
    ("clicks", 1, ("p",), 0),
    ("views", 1, ("x",), 4),
    ("views", 2, ("y",), 5),
    ("clicks", 1, ("q",), 9),
    ("clicks", 1, ("r",), 10),
    ("views", 3, ("z",), 40),
]
TABLES = [
    ("users", 1, ("Ada",), 1),
    ("plans", 1, ("gold",), 2),
    ("plans", 2, ("free",), 3),
    ("users", 1, None, 4),
    ("plans", 1, None, 5),
]
SHOP = [
    ("orders", 10, (1, 5), 1),
    ("users", 1, ("Ada",), 2),
    ("orders", 11, (1, 6), 3),
    ("users", 1, ("Bea",), 4),
    ("orders", 10, (2, 5), 5),
    ("users", 2, ("Cy",), 6),
    ("orders", 11, (None, 6), 7),
    ("users", 2, None, 8),
    ("orders", 10, None, 9),
    ("orders", 12, (1, 7), 10),
]

JOINS = [
    Scenario(
        "stream-table join sees the table as it was",
        (CLICKS, USERS),
        "STREAM out AS SELECT c.id, page, name FROM clicks c LEFT JOIN users u ON c.id = u.id",
        [
            ("clicks", 1, ("p",), 1),
            ("users", 1, ("Ada",), 2),
            ("clicks", 1, ("q",), 2),
            ("users", 1, None, 3),
            ("clicks", 1, ("r",), 4),
            ("clicks", None, ("s",), 5),
        ],
        [(1, ("p", None), 1), (1, ("q", "Ada"), 2), (1, ("r", None), 4), (None, ("s", None), 5)],
    ),
    Scenario(
        "stream-stream join within a span",
        (CLICKS, VIEWS),
        "STREAM out AS SELECT c.id, page, ad FROM clicks c "
        "JOIN views v WITHIN 5 MILLISECONDS GRACE PERIOD 1 SECOND ON c.id = v.id",
        STREAMS,
        [(1, ("p", "x"), 4), (1, ("q", "x"), 9)],
    ),
    Scenario(
        "a stream joins itself",
        (CLICKS,),
        "STREAM out AS SELECT a.id, a.page, b.page FROM clicks a "
        "JOIN clicks b WITHIN 0 SECONDS GRACE PERIOD 0 SECONDS ON a.id = b.id",
        [("clicks", 1, ("p",), 1), ("clicks", 1, ("q",), 2)],
        [(1, ("p", "p"), 1), (1, ("q", "q"), 2)],
    ),
    Scenario(
        "without grace an unmatched row is emitted at once",
        (CLICKS, VIEWS),
        "STREAM out AS SELECT c.id, page, ad FROM clicks c "
        "LEFT JOIN views v WITHIN 5 MILLISECONDS ON c.id = v.id",
        STREAMS,
        [(1, ("p", None), 0), (1, ("p", "x"), 4), (1, ("q", "x"), 9), (1, ("r", None), 10)],
    ),
    Scenario(
        "with grace an unmatched row waits",
        (CLICKS, VIEWS),
        "STREAM out AS SELECT ROWKEY AS id, page, ad FROM clicks c "
        "FULL JOIN views v WITHIN 5 MILLISECONDS GRACE PERIOD 1 MILLISECOND ON c.id = v.id",
        STREAMS,
        [(1, ("p", "x"), 4), (1, ("q", "x"), 9), (2, (None, "y"), 5), (1, ("r", None), 10)],
        spreads=False,
    ),
    Scenario(
        "inner table join",
        (USERS, PLANS),
        "TABLE out AS SELECT u.id, name, tier FROM users u JOIN plans p ON u.id = p.id",
        TABLES,
        [(1, ("Ada", "gold"), 2), (1, None, 4)],
    ),
    Scenario(
        "outer table join",
        (USERS, PLANS),
        "TABLE out AS SELECT ROWKEY AS id, name, tier FROM users u FULL JOIN plans p ON u.id=p.id",
        TABLES,
        [
            (1, ("Ada", None), 1),
            (1, ("Ada", "gold"), 2),
            (2, (None, "free"), 3),
            (1, (None, "gold"), 4),
            (1, None, 5),
        ],
    ),
    Scenario(
        "a stream joins two tables",
        (CLICKS, USERS, PLANS),
        "STREAM out AS SELECT c.id, name, tier FROM clicks c "
        "JOIN users u ON c.id = u.id LEFT JOIN plans p ON c.id = p.id",
        [
            *TABLES[:1],
            ("clicks", 1, ("p",), 1),
            *TABLES[1:3],
            ("clicks", 1, ("q",), 3),
            *TABLES[3:],
        ],
        [(1, ("Ada", None), 1), (1, ("Ada", "gold"), 3)],
    ),
    Scenario(
        "inner foreign-key join",
        (ORDERS, USERS),
        "TABLE out AS SELECT o.id, total, name FROM orders o JOIN users u ON user_id = u.id",
        SHOP,
        [
            (10, (5, "Ada"), 2),
            (11, (6, "Ada"), 3),
            (10, (5, "Bea"), 4),
            (11, (6, "Bea"), 4),
            (10, None, 5),
            (10, (5, "Cy"), 6),
            (11, None, 7),
            (10, None, 8),
            (10, None, 9),
            (12, (7, "Bea"), 10),
        ],
    ),
    Scenario(
        "left foreign-key join",
        (ORDERS, USERS),
        "TABLE out AS SELECT o.id, total, name FROM orders o LEFT JOIN users u ON user_id = u.id",
        SHOP,
        [
            (10, (5, None), 1),
            (10, (5, "Ada"), 2),
            (11, (6, "Ada"), 3),
            (10, (5, "Bea"), 4),
            (11, (6, "Bea"), 4),
            (10, (5, None), 5),
            (10, (5, "Cy"), 6),
            (11, (6, None), 7),
            (10, (5, None), 8),
            (10, None, 9),
            (12, (7, "Bea"), 10),
        ],
    ),
]

SCENARIOS = STATELESS + AGGREGATES + WINDOWS + JOINS
