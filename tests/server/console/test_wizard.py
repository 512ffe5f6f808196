"""The import wizard stores what it shows, in real Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tailrace.errors import Rejected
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
    expect(page.get_by_label("Causes").locator("b")).to_have_text(["2"])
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
    page.get_by_label("Format").select_option("TSV")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("1,a;x;7,5")
    expect(page.get_by_label("Name of first")).to_be_visible()
    page.get_by_label("Format").select_option("CSV")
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


def test_names_given_to_csv_columns_are_checked_against_a_later_header(api, page, begin):
    begin("routes", ["Oslo,Bergen,1", "Rome,Milan,2"])
    for place, name in (("c1", "origin"), ("c2", "goal"), ("c3", "n")):
        page.get_by_label(f"Name of {place}").fill(name)
    expect(page.get_by_role("region", name="Preview")).to_contain_text("origin")
    press(page, "Continue")
    rows = [("Oslo", "Bergen"), ("Rome", "Milan")]
    finish(api, page, "SELECT origin, goal FROM routes ORDER BY n", rows)
    with pytest.raises(Rejected, match="the header has origin as field 2"):
        api.produce("routes", ["Lyon,Paris,3"], header=["goal", "origin", "n"])
    api.produce("routes", ["goal,origin,n\nLyon,Paris,3", "origin,goal,n\nParis,Lyon,4"])
    rows.append(("Paris", "Lyon"))
    eventually_equal(lambda: api.sql("SELECT origin, goal FROM routes ORDER BY n"), rows)
    [(reason,)] = api.sql("SELECT reason FROM system.dead_letters WHERE topic = 'routes'")
    assert "another order" in reason


def test_a_debezium_topic_becomes_a_current_copy_of_its_table(api, page):
    id, name = (
        {"field": "id", "type": "int32"},
        {"field": "name", "type": "string", "optional": True},
    )
    row = {"type": "struct", "optional": True, "fields": [id, name]}
    parts = [
        *(row | {"field": side} for side in ("before", "after")),
        {"field": "source", "type": "struct", "fields": [{"field": "lsn", "type": "int64"}]},
        {"field": "op", "type": "string"},
    ]

    def send(lsn, op, key, text=None):
        after = None if op == "d" else {"id": key, "name": text}
        event = {"before": None, "after": after, "source": {"lsn": lsn}, "op": op}
        value = {"schema": {"type": "struct", "fields": parts}, "payload": event}
        keyed = {"schema": {"type": "struct", "fields": [id]}, "payload": {"id": key}}
        api.produce("db.public.guests", [value], [json.dumps(keyed)], key_type="string")

    for event in [(1, "r", 1, "Ada"), (2, "c", 2, "Bo"), (3, "u", 1, "Ava")]:
        send(*event)
    page.goto(f"{api.node.url}/ui#import?topic=db.public.guests")
    expect(page.get_by_text("Debezium's change events")).to_be_visible()
    press(page, "Continue")
    expect(page.get_by_label("Type of name")).to_have_value("Nullable(String)")
    press(page, "Continue")
    page.get_by_label("Table name").fill("guests")
    expect(page.get_by_role("region", name="Statements").locator("pre")).to_contain_text(
        ["ENVELOPE='DEBEZIUM'", "`guests`", "MATERIALIZED VIEW"]
    )
    copy = "SELECT id, name FROM guests ORDER BY id"
    finish(api, page, copy, [(1, "Ava"), (2, "Bo")])
    send(4, "d", 2)
    eventually_equal(lambda: api.sql(copy), [(1, "Ava")])
