import pytest
from msgspec.structs import replace

from tailrace.errors import Rejected, UnknownVersion
from tailrace.plan.physical.replacing import check_replaceable
from tailrace.plan.physical.stages import cut
from tailrace.runtime.local import LocalQuery
from tests.support.plans import Planned, declare
from tests.support.scenarios import ORDERS, SALES, USERS

TOTALS = "SELECT shop, SUM(amount) AS s FROM sales GROUP BY shop"
JOINED = "SELECT o.id, name FROM orders o JOIN users u ON user_id = u.id"


def planned(query, sales=SALES):
    sources = declare(sales, 4), declare(ORDERS, 2), declare(USERS, 3)
    return Planned(*sources, f"CREATE TABLE out AS {query};")


def test_a_foreign_key_join_keeps_its_left_side_in_place():
    stages = cut(planned(JOINED).plan)
    assert [(s.name, s.partitions, s.has_inbox, s.stateful, s.writes_sink) for s in stages] == [
        ("source-0", 2, True, True, True),
        ("source-1", 3, False, False, False),
        ("lookup-2", 3, True, True, False),
    ]


def test_a_plan_of_an_unknown_version_is_refused():
    with pytest.raises(UnknownVersion, match="version 99"):
        cut(replace(planned(TOTALS).plan, version=99))


def replaced(old, new, before, after):
    check_replaceable(old.plan, new.plan)
    disks = {}
    LocalQuery(old.plan, old.environment(), disks).feed(old.records(before))
    out = LocalQuery(new.plan, new.environment(), disks).feed(new.records(after))
    return new.changes(out.records("out"))


def test_a_replacement_keeps_its_groups_when_filters_and_columns_change():
    new = planned(
        "SELECT shop, SUM(amount) AS s, LEN(shop) AS n FROM sales WHERE item <> 'jam' "
        "GROUP BY shop HAVING SUM(amount) < 10",
        sales=SALES.replace(")", ", note STRING)"),
    )
    before = [("sales", "a", ("tea", 5), 1), ("sales", "b", ("tea", 9), 1)]
    after = [("sales", shop, ("tea", 1, None), 2) for shop in "ab"]
    assert replaced(planned(TOTALS), new, before, after) == [("a", (6, 1), 2), ("b", None, 2)]


def test_a_new_filter_deletes_a_row_that_the_old_query_wrote():
    old, new = planned("SELECT * FROM users"), planned("SELECT * FROM users WHERE name <> 'x'")
    after = [("users", 1, ("x",), 2), ("users", 2, ("x",), 2)]
    assert replaced(old, new, [("users", 1, ("Ada",), 1)], after) == [(1, None, 2)]


def test_a_table_join_keeps_its_rows_when_a_filter_is_added():
    join = "SELECT o.id, total, name FROM orders o JOIN users u ON o.id = u.id"
    before = [("users", 1, ("Ada",), 1), ("orders", 1, (0, 9), 1)]
    after = [("orders", 1, (0, total), total) for total in (2, 3, 8)]
    changes = replaced(planned(join), planned(f"{join} WHERE total > 5"), before, after)
    assert changes == [(1, None, 2), (1, (8, "Ada"), 8)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (TOTALS, TOTALS.replace("shop", "item"), "GROUP BY"),
        (TOTALS, TOTALS.replace("SUM", "MAX"), "aggregate functions"),
        (TOTALS, TOTALS.replace("GROUP", "WINDOW TUMBLING (SIZE 1 DAY) GROUP"), "window"),
        (JOINED, JOINED.replace("JOIN", "LEFT JOIN"), "join"),
        (JOINED, JOINED.replace("name", "name, total"), "joined columns"),
        (JOINED, "SELECT * FROM orders", "sources"),
    ],
)
def test_a_replacement_that_would_misread_state_is_refused(old, new, cause):
    with pytest.raises(Rejected, match=cause):
        check_replaceable(planned(old).plan, planned(new).plan)
