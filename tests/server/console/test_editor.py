"""The editor shows what is so, in real Chromium."""

from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.support.browser import cells, press, run


def test_a_double_click_runs_once_and_a_dropped_database_locks_nothing(api, page):
    api.sql("CREATE DATABASE brief; CREATE TABLE brief.once (n Int8) ENGINE = Memory")
    page.goto(f"{api.node.url}/ui#editor")
    page.get_by_label("SQL").fill("USE brief; INSERT INTO once VALUES (1);")
    page.get_by_role("button", name="Run").dblclick(delay=200)
    expect(page.get_by_role("region", name="Result")).to_have_count(2)
    run(page, "SELECT count() FROM brief.once")
    expect(cells(page)).to_have_text(["1"])
    run(page, "DROP DATABASE brief; SELECT currentDatabase()")
    expect(cells(page)).to_have_text(["default"])
    run(page, "SELECT 1;\nCREATE TABLE typo (n Int8)\nENGINE = MergTree ORDER BY n")
    expect(page.get_by_text("Line 3: Unknown table engine MergTree")).to_be_visible()
    run(page, "SELECT number\nFROM numbers(3)\nWHERE numbr > 1")
    expect(page.locator("mark")).to_have_text("numbr")
    run(page, "SELECT number\nFROM numbers(3) WHER\nnumber > 1")
    expect(page.locator("mark")).to_have_text("WHER")
    expect(page.get_by_text("did you mean WHERE?")).to_be_visible()


def test_a_live_chart_draws_a_tables_current_rows_until_escape(api, page):
    api.sql("""CREATE TABLE seats (id INT PRIMARY KEY, name STRING, n BIGINT)
        WITH (KAFKA_TOPIC='seats', FORMAT='JSON', PARTITIONS=1);
        INSERT INTO seats VALUES (1, 'old', 5), (2, 'gone', 6);""")
    page.goto(f"{api.node.url}/ui#editor")
    run(page, "SELECT name, id, n FROM seats EMIT CHANGES;")
    press(page, "Chart")
    expect(page.get_by_role("list", name="N by NAME")).to_have_text("old5gone6")
    api.sql(
        "INSERT INTO seats VALUES (1, 'new', 9007199254740993); DELETE FROM seats WHERE id = 2;"
    )
    expect(page.get_by_role("list", name="N by NAME")).to_have_text("new9,007,199,254,740,993")
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("Escape")
    expect(page.get_by_role("region", name="Result")).to_contain_text("stopped")
    run(page, "SELECT * FROM seats EMIT CHANGES;")
    expect(cells(page).first).to_be_visible()
    api.sql("DROP TABLE seats;")
    expect(page.get_by_role("region", name="Result")).to_contain_text("ended")


def test_lines_keep_series_apart_and_break_at_nulls(api, page):
    page.goto(f"{api.node.url}/ui#editor")
    rows = "(0, 'a', 1), (1, 'a', NULL), (2, 'a', 3), (0, 'b', 2), (2, 'b', 4), (3, 'b', -inf)"
    run(
        page,
        f"SELECT toInt64(1711845000000 + c1 * 3600000) AS WINDOWSTART, c2, c3 FROM values({rows})",
    )
    press(page, "Chart")
    expect(page.get_by_role("list", name="Series")).to_have_text("ab")
    lines = [line.get_attribute("d") for line in page.locator(".result path.line").all()]
    assert [(line.count("M"), line.count("L")) for line in lines] == [(2, 0), (1, 1)]
    expect(page.locator(".result .chart")).to_contain_text("2024-03-31 00:30:002024-03-31 02:30:00")
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.path().read_text().endswith(",-inf\n")
    # The browser's clocks skip from 02:00 to 03:00 that night.
    run(page, "SELECT toDateTime(1711848600 + 1800 * number, 'UTC') AS at, number FROM numbers(5)")
    expect(cells(page)).to_have_count(10)
    press(page, "Chart")
    line = page.locator(".result path.line").get_attribute("d")
    places = [float(point.partition(",")[0]) for point in line[1:].split("L")]
    steps = [after - before for before, after in pairwise(places)]
    assert steps == pytest.approx([steps[0]] * 4, abs=0.3)


def test_history_keeps_all_but_secrets_from_every_tab(api, page):
    other = page.context.new_page()
    long = "SELECT 1 AS input_tokens, 'x' AS secretary" + "\n-- more" * 300
    for tab in page, other:
        tab.goto(f"{api.node.url}/ui#editor")
    page.get_by_label("SQL").evaluate("(area, sql) => (area.value = sql)", long)
    press(page, "Run")
    expect(cells(page)).to_have_text(["1", "x"])
    for sql in "SELECT 2 -- sasl.password = 'hidden'", "SELECT 3":
        run(other, sql)
        expect(cells(other)).to_have_text([sql[7]])
    press(page, "History")
    expect(page.locator(".script code")).to_contain_text(["SELECT 3", "input_tokens"])
    expect(page.locator(".script")).to_have_count(2)
    page.locator(".script").first.click()
    page.locator(".script").last.click()
    expect(page.get_by_label("SQL")).to_have_value(long)
