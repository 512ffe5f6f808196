"""The import wizard stores what it shows, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.waiting import eventually_equal


@pytest.fixture
def begin(api, page):
    def open_columns(topic, values, keys=None):
        api.produce(topic, values, keys, key_type="string")
        page.goto(f"{api.node.url}/ui#import?topic={topic}")
        press(page, "Continue")

    return open_columns


def finish(api, page, query, rows):
    press(page, "Create import")
    expect(page.get_by_role("link", name="Query the table")).to_be_visible()
    eventually_equal(lambda: api.sql(query), rows)


def test_a_column_keeps_its_field_and_its_key_whatever_it_is_called(api, page, begin):
    sale = {"name": "tea", "customer": "north", "user": {"city": "Oslo", "age": 3}}
    begin("swapped", [sale, sale | {"name": "jam"}])
    press(page, "Continue")
    page.get_by_label("Upsert").press("Space")
    page.get_by_label("customer", exact=True).press("Space")
    press(page, "Back")
    page.get_by_label("Name of name").fill("product")
    page.get_by_label("Name of customer").fill("name")
    page.get_by_label("Field of user").fill("user.city")
    page.get_by_label("Type of user").fill("String")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("jamnorthOslo")
    press(page, "Continue")
    expect(page.get_by_role("region", name="Statements")).to_contain_text("UNIQUE KEY (`name`)")
    finish(api, page, "SELECT product, name, user FROM swapped", [("jam", "north", "Oslo")])


def test_an_upsert_takes_tombstones_and_sets_aside_messages_with_no_key(api, page, begin):
    begin("stock", [{"id": 1, "n": 5}, {"id": 2, "n": 6}, None], ["1", "2", "1"])
    press(page, "Continue")
    page.get_by_label("Upsert").press("Space")
    page.get_by_label("id", exact=True).press("Space")
    finish(api, page, "SELECT id, n FROM stock", [(2, 6)])
    api.produce("stock", [{"n": 7}, {"n": 8}, {"id": 3, "n": 9}])
    eventually_equal(lambda: api.sql("SELECT id FROM stock ORDER BY id"), [(2,), (3,)])

    press(page, "Pipeline", "link")
    page.goto(f"{api.node.url}/ui#dead-letters?source=default.stock_kafka")
    expect(page.get_by_label("Causes").locator("dt")).to_have_text(["2"])
    expect(page.get_by_label("Causes")).to_contain_text("no value for the unique key")
    press(page, "Discard all")
    press(page, "Discard")
    letters = "SELECT count() FROM system.dead_letters WHERE source = 'default.stock_kafka'"
    eventually_equal(lambda: api.sql(letters), [(0,)])


def test_the_preview_tries_every_sample_and_the_names(api, page, begin):
    begin("hundred", [{"n": 300 if n == 50 else n} for n in range(100)])
    page.get_by_label("Type of n").fill("UInt8")
    expect(page.get_by_text("1 of 100 samples would fail")).to_be_visible()
    press(page, "Continue")
    page.get_by_label("Table name").fill("hundred ")
    expect(page.get_by_text("has a space at its start or end")).to_be_visible()
    page.get_by_label("Table name").fill("hundred")
    page.get_by_label("Database").fill("nowhere")
    expect(page.get_by_text("there is no database nowhere")).to_be_visible()
    expect(page.get_by_role("button", name="Create import")).to_be_disabled()


def test_edits_outlast_another_delimiter_a_reload_and_going_back(api, page, begin):
    begin("plain", ["1,a;x;7,5", "2,b;y;8,5"])
    page.get_by_label("Name of c1").fill("first")
    page.get_by_label("Delimiter").fill(",")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("a;x;7")
    page.get_by_label("Delimiter").fill(";")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("1,ax7,5")
    press(page, "Remove c2")
    page.reload()
    press(page, "Back")
    press(page, "Continue")
    press(page, "Continue")
    finish(api, page, "SELECT first, c3 FROM plain ORDER BY 1", [("1,a", "7,5"), ("2,b", "8,5")])


def test_an_empty_topic_takes_typed_columns_and_the_table_step_outlasts_an_outage(api, page):
    api.sql("CREATE STREAM v (a INT) WITH (KAFKA_TOPIC='void', FORMAT='JSON', PARTITIONS=1);")
    page.goto(f"{api.node.url}/ui#import?topic=void")
    press(page, "Type the columns")
    page.get_by_label("Name of id").fill("n")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("nNullable(Int64)")
    page.route("**/import/preview", lambda route: route.abort())
    press(page, "Continue")
    expect(page.get_by_text("The node is not answering")).to_be_visible()
    page.unroute("**/import/preview")
    api.produce("void", [{"n": 4}])
    finish(api, page, "SELECT * FROM void", [(4,)])
