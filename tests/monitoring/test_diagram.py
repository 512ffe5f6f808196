"""The stages of a plan, as the console gets them."""

from tailrace.monitoring.diagram import diagram
from tests.support.plans import Planned, declare


def drawn(query):
    planned = Planned(
        declare("TABLE orders (id INT PRIMARY KEY, user_id INT)"),
        declare("TABLE users (id INT PRIMARY KEY, city INT)"),
        declare("TABLE cities (id INT PRIMARY KEY, name STRING)"),
        f"CREATE TABLE result AS {query};",
    )
    [made] = planned.catalog.queries.values()
    return diagram(made.physical)


def test_the_lookups_of_foreign_key_joins_lead_to_the_stage_that_writes():
    stages = drawn("""SELECT o.id, c.name FROM orders o
        JOIN users u ON o.user_id = u.id JOIN cities c ON u.city = c.id""")
    seen = set()
    for stage in stages:
        assert seen.issuperset(stage.inputs)
        seen.add(stage.id)
    assert [input.partition("-")[2] for input in stages[-1].inputs] == ["source", *["lookup"] * 2]
    assert stages[-1].steps == [
        "keep each key's current row",
        "INNER foreign-key join on ORDERS.USER_ID",
        "INNER foreign-key join on USERS.CITY",
        "write RESULT",
    ]
