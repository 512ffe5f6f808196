"""Real Chromium, and what a user does in the console."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import PASSWORD
from tests.support.waiting import DEADLINE

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    """It fails its test on a script error, a dialog, or a breach of the page's policy."""
    login = {"username": "admin", "password": PASSWORD}
    # In a zone with daylight saving, a time that is read as local shows.
    options = {"reduced_motion": "reduce", "timezone_id": "Europe/Berlin"}
    with browser.new_context(http_credentials=login, **options) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(DEADLINE * 1000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
        assert faults == []


def press(page, name, role="button"):
    """By keyboard, as everything must work."""
    control = page.get_by_role(role, name=name, exact=True)
    expect(control).to_be_enabled()
    control.press("Enter")


def run(page, sql):
    page.get_by_label("SQL").fill(sql)
    page.get_by_label("SQL").press("Control+Enter")


def cells(page):
    return page.get_by_role("region", name="Rows").locator("td")


def expect_rows(page, sql, expected):
    """Runs a query until the rows have landed."""
    press(page, "Editor", "link")
    for _ in range(int(DEADLINE * 4)):
        with page.expect_response("**/catalog?*"):
            run(page, sql)
        if cells(page).all_inner_texts() == expected:
            return
        page.wait_for_timeout(250)
    expect(cells(page)).to_have_text(expected)
