"""Seeded random SELECTs, and changes to their sources, with SQLite's answer for each.

Every relation has the INT or BIGINT columns x, y and z, so that any can stand inside any other.
"""

import re
import sqlite3
from collections import Counter
from random import Random
from typing import NamedTuple

SOURCES = {"a": "TABLE", "b": "TABLE", "s": "STREAM"}
COLUMNS = "x", "y", "z"


class Query(NamedTuple):
    text: str
    is_stream: bool = False

    @property
    def for_sqlite(self):
        """What is in a comment is for SQLite, such as that a comparison with NULL is false."""
        return re.sub(r" WITHIN UNBOUNDED|/\*|\*/", "", self.text)


def declarations(partitions=(2, 3, 2), prefix=""):
    return [
        f"CREATE {kind} {name} (x INT {'PRIMARY KEY' if kind == 'TABLE' else 'KEY'}, y INT, z INT) "
        f"WITH (KAFKA_TOPIC='{prefix}{name}', FORMAT='JSON', PARTITIONS={count});"
        for (name, kind), count in zip(SOURCES.items(), partitions, strict=True)
    ]


class Generator:
    def __init__(self, seed):
        self.random = Random(seed)
        self.pick = self.random.choice

    def changes(self, count):
        """Each is a source, a key, and a row or None. Values are few, so that they meet."""
        for _ in range(count):
            name, key = self.pick("aabbs"), self.random.randrange(6)
            row = self.pick([None, 0, 1, 2, 3]), self.pick([None, -1, 0, 1, 2, 5])
            yield name, key, None if name != "s" and self.random.random() < 0.25 else row

    def query(self, depth=2):
        forms = [self._filter, self._group, self._total, self._distinct, self._set, self._rank]
        forms += [self._join, self._join, self._subquery, self._subquery, self._top, self._with]
        return self.pick(forms)(depth - 1)

    def _from(self, depth):
        if depth <= 0 or self.random.random() < 0.25:
            name = self.pick("aabbs")
            return Query(name, name == "s")
        inner = self.query(depth)
        return Query(f"({inner.text})", inner.is_stream)

    def _columns(self, count, of=""):
        return [of + name for name in self.random.sample(COLUMNS, count)]

    def _value(self, of=""):
        one, other = self._columns(2, of)
        return self.pick([one, one, one, f"{one} + {other}", f"COALESCE({one}, 7)"])

    def _test(self, of=""):
        one, other = self._columns(2, of)
        tests = [f"{one} > 0", f"{one} <> {other}", f"{one} IS NOT NULL", f"{one} IN (1, 2)"]
        return self.pick([*tests, f"({one} < 2 OR {other} IS NULL)"])

    def _aggregate(self, of=""):
        column = self.pick(COLUMNS)
        name = self.pick(["SUM(", "MIN(", "MAX(", "COUNT(", "COUNT(DISTINCT ", "SUM(DISTINCT "])
        call = self.pick([f"{name}{of}{column})"] * 4 + ["COUNT(*)"])
        return call + self.pick(["", "", f" FILTER (WHERE {self._test(of)})"])

    def _where(self, of=""):
        return self.pick(["", f" WHERE {self._test(of)}"])

    def _filter(self, depth):
        source = self._from(depth)
        items = _named(self._value(), self._value(), self._value())
        return Query(f"SELECT {items} FROM {source.text} r{self._where()}", source.is_stream)

    def _group(self, depth):
        keys = self._columns(self.pick([1, 1, 2]), "r.")
        shown = keys[: self.pick([0, 1, 2, 2])]
        items = _named(*shown, *(self._aggregate("r.") for _ in range(3 - len(shown))))
        having = self.pick(["", "", f" HAVING {self._aggregate('r.')} > 1"])
        source = f"{self._from(depth).text} r{self._where('r.')}"
        return Query(f"SELECT {items} FROM {source} GROUP BY {', '.join(keys)}{having}")

    def _total(self, depth):
        items = _named(*(self._aggregate("r.") for _ in COLUMNS))
        return Query(f"SELECT {items} FROM {self._from(depth).text} r{self._where('r.')}")

    def _distinct(self, depth):
        items = _named(self._value(), self.pick(COLUMNS), self.pick(["1", "z"]))
        return Query(f"SELECT DISTINCT {items} FROM {self._from(depth).text} r")

    def _set(self, depth):
        left, right = self._filter(depth), self._filter(depth)
        word = self.pick(["UNION ALL", "UNION", "EXCEPT", "INTERSECT"])
        is_stream = word == "UNION ALL" and left.is_stream and right.is_stream
        return Query(f"{left.text} {word} {right.text}", is_stream)

    def _join(self, depth):
        left, right = self._from(depth), self._from(depth)
        kind = self.pick(["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
        count = self.pick([1, 1, 2])
        pairs = zip(self._columns(count, "l."), self._columns(count, "r."), strict=True)
        plus = _not_a_key(left.is_stream or right.is_stream)
        on = [f"{one}{plus} = {other}{plus}" for one, other in pairs]
        on += self.pick([[], [], ["l.z <= r.z"], [self._test("l.")], [self._test("r.")]])
        streams = left.is_stream and right.is_stream
        kind, within = ("JOIN", " WITHIN UNBOUNDED") if streams else (kind, "")
        items = _named(self._value("l."), self._value("r."), self._value(self.pick(["l.", "r."])))
        joined = f"{left.text} l {kind} {right.text} r{within} ON {' AND '.join(on)}"
        # SQLite 3.40 can fail when it merges a RIGHT JOIN into the query around it.
        apart = " /* LIMIT -1 OFFSET 0 */"
        return Query(f"SELECT {items} FROM {joined}{self._where('l.')}{apart}", streams)

    def _subquery(self, depth):
        (source, is_stream), inner = self._from(depth), self._from(depth).text + " i"
        (outer,), (one, other) = self._columns(1, "r."), self._columns(2, "i.")
        one, other = one + _not_a_key(is_stream), other + _not_a_key(is_stream)
        negation, correlated = self.pick(["", "NOT "]), f" WHERE {other} = r.{self.pick(COLUMNS)}"
        where = self.pick([correlated, self._where("i.")])
        scalar = f"(SELECT {self._aggregate('i.')} FROM {inner}{where})"
        test = self.pick([
            f"{outer} IN (SELECT {one} FROM {inner}{where})",
            f"({outer} NOT IN (SELECT {one} FROM {inner}{where})) /* IS NOT FALSE */",
            f"{negation}EXISTS (SELECT 1 FROM {inner}{where})",
            f"{outer} >= {scalar}",
            None,
        ])  # fmt: skip
        if test is None:
            return Query(f"SELECT {_named('r.x', 'r.y', scalar)} FROM {source} r")
        test = self.pick([test, test, f"({test} OR {self._test('r.')})"])
        return Query(f"SELECT {_named('r.x', 'r.y', 'r.z')} FROM {source} r WHERE {test}")

    def _order(self, count):
        ways = [" NULLS LAST", " NULLS FIRST", " DESC NULLS LAST", " DESC NULLS FIRST"]
        return ", ".join(column + self.pick(ways) for column in self._columns(count))

    def _rank(self, depth):
        function = self.pick(["ROW_NUMBER", "RANK", "DENSE_RANK"])
        order = self._order(3 if function == "ROW_NUMBER" else self.pick([1, 2]))
        partition = self.pick(["", f"PARTITION BY {self.pick(COLUMNS)} "])
        ranked = f"SELECT x, y, z, {function}() OVER ({partition}ORDER BY {order}) AS n"
        items, most = _named("x", "y", self.pick("zn")), self.pick(["= 1", "<= 2", "< 4"])
        source = self._from(depth).text
        return Query(f"SELECT {items} FROM ({ranked} FROM {source} r) q WHERE n {most}")

    def _top(self, depth):
        limit = f"LIMIT {self.pick([1, 3])}{self.pick(['', '', ' OFFSET 1'])}"
        source = self._from(depth).text
        return Query(f"SELECT x, y, z FROM {source} r ORDER BY {self._order(3)} {limit}")

    def _with(self, depth):
        named = self._filter(depth)
        both = "SELECT x, y, z FROM w UNION ALL SELECT z, y, x FROM w"
        return Query(f"WITH w AS ({named.text}) {both}", named.is_stream)


def _not_a_key(meets_stream):
    """On a table's bare key, a stream's row is joined once, to the version of its own time."""
    return " + 0" if meets_stream else ""


def _named(*values):
    return ", ".join(f"{value} AS {name}" for value, name in zip(values, COLUMNS, strict=True))


class Oracle:
    def __init__(self):
        self._database = sqlite3.connect(":memory:")
        for name in SOURCES:
            self._database.execute(f"CREATE TABLE {name} (x INT, y INT, z INT)")

    def apply(self, name, key, row):
        if SOURCES[name] == "TABLE":
            self._database.execute(f"DELETE FROM {name} WHERE x = ?", [key])
        if row:
            self._database.execute(f"INSERT INTO {name} VALUES (?, ?, ?)", [key, *row])

    def rows(self, query):
        return Counter(self._database.execute(query.for_sqlite))
