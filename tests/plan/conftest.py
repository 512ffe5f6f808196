import pytest

from tailrace.config.language import LanguageSettings
from tailrace.errors import Rejected
from tailrace.functions import load_registry
from tailrace.plan.definitions import plan_definition
from tailrace.plan.inserts import plan_insert
from tailrace.plan.transient import plan_select
from tailrace.sql import statements as st
from tailrace.sql.parser import parse
from tailrace.sql.tree import Select
from tailrace.tools.replay.sandbox import Sandbox
from tailrace.tools.replay.scenario import Scenario
from tests.support.plans import declare

SHOP = (
    "STREAM clicks (id INT KEY, user_id INT, page STRING, at STRUCT<city STRING, page INT>)",
    "STREAM views (id INT KEY, ad STRING)",
    "TABLE users (id INT PRIMARY KEY, name STRING)",
    "TABLE orders (id INT PRIMARY KEY, user_id INT, shop STRING, item INT)",
    "TABLE stock (shop STRING PRIMARY KEY, item INT PRIMARY KEY, units INT)",
)


class Shop(Sandbox):
    """A catalog with a few sources. `plan` only plans a statement, and `run` applies it."""

    def run(self, *statements):
        for text in statements:
            self.define(parse(text))

    def plan(self, text):
        statement = parse(text)
        planners = {Select: plan_select, st.InsertValues: plan_insert}
        return planners.get(type(statement), plan_definition)(statement, self.context())

    def refusal(self, text):
        with pytest.raises(Rejected) as raised:
            self.plan(text)
        assert raised.value.position is not None
        raised.value.sql = text
        return str(raised.value)

    def columns(self, definition):
        """Those of `CREATE <definition>`, briefly: names, with a star on each key."""
        source = self.plan(f"CREATE {definition}").change.edits[0].source
        return " ".join(c.name + "*" * (c.role == "key") for c in source.columns)


@pytest.fixture
def shop():
    shop = Shop(Scenario(statements=[]), LanguageSettings(), load_registry())
    shop.run(*(declare(source, partitions=2) for source in SHOP))
    return shop
