import pytest
from msgspec.structs import replace

from tailrace.errors import Rejected
from tailrace.plan.physical.replacing import taking_over
from tailrace.plan.physical.stages import Stateful
from tests.support.plans import Local, Planned, declare
from tests.support.scenarios import ORDERS, SALES, USERS

TOTALS = "SELECT shop, SUM(amount) AS s FROM sales GROUP BY shop"
JOINED = "SELECT o.id, name FROM orders o JOIN users u ON user_id = u.id"


def planned(query, sales=SALES):
    sources = declare(sales, 4), declare(ORDERS, 2), declare(USERS, 3)
    return Planned(*sources, f"CREATE TABLE out AS {query};")


def test_a_tables_rows_are_sent_by_key_before_anything_is_stored_about_them():
    assert [(s.id, s.partitions, s.upstream, s.stateful) for s in planned(JOINED).plan.stages] == [
        ("0-source", 2, (), False),
        ("1-table", 2, (0,), True),
        ("2-source", 3, (), False),
        ("3-lookup", 3, (1, 2), True),
    ]


def test_a_replacement_keeps_the_ids_and_partitions_that_were_stored():
    def shifted(operator):
        stateful = isinstance(operator, Stateful)
        return (
            replace(operator, stores=tuple(n + 50 for n in operator.stores))
            if stateful
            else operator
        )

    fresh = planned(JOINED).plan
    stages = [
        replace(stage, id=f"old{n}", partitions=7, operators=tuple(map(shifted, stage.operators)))
        for n, stage in enumerate(fresh.stages)
    ]
    stored = replace(fresh, stages=tuple(stages))
    assert taking_over(stored, fresh) == stored


def replaced(old, new, before, after):
    new.plan, disks = taking_over(old.plan, new.plan), {}
    Local(old, disks).feed(old.records(before))
    out = Local(new, disks).feed(new.records(after))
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
        taking_over(planned(old).plan, planned(new).plan)


def test_a_ranking_of_counts_may_lose_its_having_but_not_gain_one():
    query = (
        "SELECT shop FROM sales GROUP BY shop {} QUALIFY RANK() OVER (ORDER BY COUNT(*) DESC) = 1"
    )
    plain, filtered = (planned(query.format(each)).plan for each in ("", "HAVING COUNT(*) < 9"))
    assert taking_over(filtered, plain) == plain
    with pytest.raises(Rejected, match="keep its state otherwise"):
        taking_over(plain, filtered)
