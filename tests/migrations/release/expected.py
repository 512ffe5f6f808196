"""What `shop.sql` must give for some messages, in plain Python: the rows of each SELECT."""

from collections import Counter, defaultdict
from decimal import Decimal
from types import SimpleNamespace

from tests.migrations.release.traffic import START
from tests.support.waiting import eventually_equal

REPLACED_AT = START + 20_000
"""From then on, the query of `replaced` has a filter."""
MINUTE = 60_000


def await_results(node, expected, timeout=120):
    with node.connect() as connection:
        for query, rows in expected.items():

            def read(query=query):
                return query, sorted(connection.query(query).rows, key=_order)

            eventually_equal(read, (query, sorted(rows, key=_order)), timeout)


def _order(row):
    return [(value is None, value) for value in row]


class Shop:
    """The tables' last rows, and the streams' records with the table rows of their time."""

    def __init__(self, messages):
        self.clicks, self.buys, self.damaged = [], [], []
        tables = defaultdict(dict)
        self.users, self.plans, self.orders = tables["users"], tables["plans"], tables["orders"]
        for topic, key, row, _ in messages:
            if isinstance(row, str):
                self.damaged.append(row)
            elif topic == "clicks":
                joined = {"name": self.users.get(key), "title": tables["pages"].get(row["page"])}
                self.clicks.append(SimpleNamespace(user=key, **row, **joined))
            elif topic == "buys":
                rate = tables["rates"].get(row["currency"])
                self.buys.append(SimpleNamespace(user=key, rate=rate, **row))
            elif row is None:
                tables[topic].pop(key, None)
            elif topic == "orders":
                self.orders[key] = row["user_id"], Decimal(row["total"])
            else:
                tables[topic][key] = next(iter(row.values()))


def running_results(shop):
    """Those that wait for nothing but their input."""
    return _stateless(shop) | _aggregates(shop) | _windows(shop) | _joins(shop) | _columnar(shop)


def resumed_results(shop):
    """Those of the paused query and the stopped HaKafka table, once its letters are replayed."""
    pages = _groups(shop.clicks, lambda c: [c.page])
    readers = ["ADD_BUYS", "CSAS_BOUGHT", "CSAS_MAYBE_BOUGHT", "CSAS_PRICED", "shop.buys_in"]
    return {
        "SELECT * FROM paused": [(page, sum(c.ms for c in of)) for page, of in pages],
        "SELECT * FROM shop.buys": [(b.n, b.amount) for b in shop.buys],
        "SELECT replaceRegexpOne(source, '_[0-9]+$', ''), raw FROM system.dead_letters": [
            (reader, raw) for reader in readers for raw in shop.damaged
        ],
    }


def closed_results(shop, before):
    """Those that wait for time to pass, where all that began `before` a time is closed."""
    minutes = _groups(shop.clicks, lambda c: [(c.user, c.at - c.at % MINUTE)])
    pairs = _pairs(shop, 45_000, 45_000)
    clicked, bought = {click for _, click, _ in pairs}, {buy for _, _, buy in pairs}
    return {
        "SELECT user_id, WINDOWSTART, n FROM final_tumbling_log": [
            (user, start, len(of)) for (user, start), of in minutes if start < before
        ],
        "SELECT user_id, WINDOWSTART, WINDOWEND, n FROM final_sessions_log": [
            session for session in _sessions(shop) if session[1] < before
        ],
        "SELECT * FROM maybe_bought": [
            *pairs,
            *((c.item, c.n, None) for c in shop.clicks if c.n not in clicked and c.at < before),
            *((b.item, None, b.n) for b in shop.buys if b.n not in bought and b.at < before),
        ],
    }


def _groups(records, keys_of):
    groups = defaultdict(list)
    for record in records:
        for key in keys_of(record):
            groups[key].append(record)
    return groups.items()


def _slow(shop):
    return [c for c in shop.clicks if c.ms >= 30]


def _stateless(shop):
    slow = _slow(shop)
    return {
        "SELECT * FROM slow": [(c.user, c.n, c.page.upper(), c.tags, c.ms * 2) for c in slow],
        "SELECT * FROM by_page": [(c.page.upper(), c.n, c.tags) for c in slow],
        "SELECT * FROM tagged": [(c.page.upper(), c.n, tag) for c in slow for tag in c.tags],
        "SELECT * FROM activity": [
            *((c.user, c.n, "click") for c in shop.clicks),
            *((b.user, b.n, "buy") for b in shop.buys),
        ],
    }


def _habits(user, clicks):
    ms, numbers, pages = zip(*((c.ms, c.n, c.page) for c in clicks), strict=True)
    return (
        *(user, len(ms), sum(ms), min(ms), max(ms), sum(ms) / len(ms)),
        *(len({c.item for c in clicks}), numbers[0], list(numbers[-2:])),
        *(sorted(ms, reverse=True)[:3], list(numbers), list(dict.fromkeys(pages)), Counter(pages)),
    )


def _aggregates(shop):
    tags = Counter((c.page.upper(), tag) for c in _slow(shop) for tag in c.tags)
    large = [(id, user, total) for id, (user, total) in shop.orders.items() if total > 30]
    spent = [
        (user, len(of), sum(total for _, _, total in of))
        for user, of in _groups(large, lambda order: [order[1]])
    ]
    kept = Counter(c.page for c in shop.clicks if c.at < REPLACED_AT or c.ms < 50)
    return {
        "SELECT * FROM habits": [_habits(*of) for of in _groups(shop.clicks, lambda c: [c.user])],
        "SELECT * FROM common_tags": [(*key, n) for key, n in tags.items() if n > 20],
        "SELECT * FROM large_orders": large,
        "SELECT * FROM big_spenders": [row for row in spent if row[2] > 100],
        "SELECT * FROM replaced": list(kept.items()),
    }


def _sessions(shop):
    for user, clicks in _groups(shop.clicks, lambda c: [c.user]):
        runs = []
        for click in clicks:
            if not runs or click.at - runs[-1][-1] > 8000:
                runs.append([])
            runs[-1].append(click.at)
        yield from ((user, run[0], run[-1], len(run)) for run in runs)


def _windows(shop):
    def windows(advance):
        back = range(0, MINUTE, advance)
        return _groups(shop.clicks, lambda c: [(c.page, c.at - c.at % advance - b) for b in back])

    return {
        "SELECT page, WINDOWSTART, n FROM tumbling": [
            (*key, len(of)) for key, of in windows(MINUTE)
        ],
        "SELECT page, WINDOWSTART, total FROM hopping": [
            (*key, sum(c.ms for c in of)) for key, of in windows(20_000)
        ],
        "SELECT user_id, WINDOWSTART, WINDOWEND, n FROM sessions": list(_sessions(shop)),
    }


def _pairs(shop, before, after):
    return [
        (c.item, c.n, b.n)
        for c in shop.clicks
        for b in shop.buys
        if c.item == b.item and c.at - before <= b.at <= c.at + after
    ]


def _named_orders(shop):
    return [(id, total, shop.users[u]) for id, (u, total) in shop.orders.items() if u in shop.users]


def _joins(shop):
    users, plans = shop.users, shop.plans
    return {
        "SELECT * FROM bought": _pairs(shop, 5000, 45_000),
        "SELECT * FROM priced": [
            (b.currency, b.n, b.rate and b.amount * b.rate) for b in shop.buys
        ],
        "SELECT * FROM titled": [(c.page, c.n, c.title) for c in shop.clicks if c.title],
        "SELECT * FROM visits": [(c.page, c.n, c.name, c.title) for c in shop.clicks if c.name],
        "SELECT * FROM accounts": [(id, users.get(id), plans.get(id)) for id in users | plans],
        "SELECT * FROM named_orders": _named_orders(shop),
        "SELECT * FROM full_orders": [
            (id, users.get(user), plans.get(user)) for id, (user, _) in shop.orders.items()
        ],
    }


def _columnar(shop):
    pages = _groups(shop.clicks, lambda c: [c.page])
    latest = [(page, of[-1].n) for page, of in pages]
    return {
        "SELECT * FROM shop.clicks": [(c.n, c.page, c.ms) for c in shop.clicks],
        "SELECT * FROM shop.summed FINAL": [(page, sum(c.ms for c in of)) for page, of in pages],
        "SELECT page, uniqExactMerge(ms) FROM shop.distinct_ms GROUP BY page": [
            (page, len({c.ms for c in of})) for page, of in pages
        ],
        "SELECT * FROM shop.replacing FINAL": latest,
        "SELECT * FROM shop.versioned": latest,
        "SELECT * FROM shop.users": list(shop.users.items()),
        "SELECT * FROM shop.slow": [(c.n, c.ms * 2) for c in _slow(shop)],
        "SELECT * FROM shop.sales": [row for row in _named_orders(shop) if row[1] > 10],
        "SELECT * FROM streams.named_orders": _named_orders(shop),
    }
