"""`tailrace demo`: a node, a shop's traffic, live results, and a check of them."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from threading import Event

from rich.bar import Bar
from rich.box import SIMPLE_HEAD
from rich.console import Console, Group
from rich.live import Live
from rich.syntax import Syntax
from rich.table import Column, Table

import tailrace
from tailrace.cli import shop
from tailrace.cli.serve import start_logging, stop_on_signals
from tailrace.client.connection import Connection
from tailrace.config.loading import load
from tailrace.server.node import Node, running
from tailrace.server.ports import PortTaken

_TICK_SECONDS = 0.25
_EVENTS_A_TICK = 250
_CATCH_UP_SECONDS = 60


def run_demo(seconds: float | None) -> bool:
    """Returns whether the results check out."""
    start_logging()
    stop, console, store = stop_on_signals(), Console(highlight=False), shop.Shop()
    console.print("[bold]Tailrace demo[/]: a shop's orders and users, joined and summed live\n")
    with _node() as node, tailrace.connect(node.ksql_url) as connection:
        _show_sql(console, shop.SETUP)
        connection.execute(shop.SETUP)
        console.print(f"Console: {node.ksql_url}/ui")
        console.print(f"Shell:   tailrace sql --url {node.ksql_url}\n")
        _show_sql(console, shop.REPORT)
        with Live(console=console, auto_refresh=False) as live:
            sent = 0
            for sent in _trade(connection, store, seconds, stop):
                ending = "Ctrl-C stops and checks the result" if seconds is None else "running"
                live.update(_report(connection, f"{sent:,} messages; {ending}"), refresh=True)
            live.update(_report(connection, f"{sent:,} messages; checking"), refresh=True)
            expected = store.sales()
            found = _settled(connection, expected)
            live.update(_report(connection, f"{sent:,} messages\n"), refresh=True)
        console.print(_verdict(found, expected))
    return found == expected


def _verdict(found: Sequence[object], expected: Sequence[object]) -> str:
    if found == expected:
        return f"[green]OK[/]: all {len(found):,} rows of sales equal a plain recomputation."
    wrong = len(set(found) ^ set(expected))
    return f"[red]FAILED[/]: {len(found):,} rows for {len(expected):,}, and {wrong:,} differ."


@contextmanager
def _node() -> Iterator[Node]:
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory(prefix="tailrace-demo-"))
        settings: dict[str, object] = {"data.dir": directory, "workers": 1}
        try:
            node = stack.enter_context(running(load(settings)))
        except PortTaken:
            settings |= {"ksql.port": 0, "clickhouse.port": 0}
            node = stack.enter_context(running(load(settings)))
        yield node


def _trade(
    connection: Connection, store: shop.Shop, seconds: float | None, stop: Event
) -> Iterator[int]:
    """Sends traffic until it is time to stop, and gives the count of messages after each tick."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    sent = _send(connection, store.opening())
    while True:
        next_tick = time.monotonic() + _TICK_SECONDS
        sent += _send(connection, store.traffic(_EVENTS_A_TICK))
        yield sent
        if stop.wait(next_tick - time.monotonic()) or time.monotonic() >= deadline:
            return


def _send(connection: Connection, traffic: Iterable[shop.Event]) -> int:
    events = list(traffic)
    for topic in ("users", "orders"):
        if pairs := [(key, value) for name, key, value in events if name == topic]:
            connection.produce(topic, [value for _, value in pairs], [key for key, _ in pairs])
    return len(events)


def _settled(connection: Connection, expected: object) -> list[tuple[object, ...]]:
    """The table's rows, once they are as expected or have had time enough to be."""
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while (rows := connection.query(shop.EVERY_SALE).rows) != expected:
        if time.monotonic() > deadline:
            break
        time.sleep(_TICK_SECONDS)
    return rows


def _show_sql(console: Console, sql: str) -> None:
    syntax = Syntax(sql, "sql", theme="ansi_dark", background_color="default")
    console.print(syntax.highlight(sql), soft_wrap=True)


def _report(connection: Connection, status: str) -> Group:
    rows = connection.query(shop.REPORT).rows
    numbers = (Column(name, justify="right", min_width=9) for name in ("orders", "total"))
    table = Table("name", *numbers, "", box=SIMPLE_HEAD, show_edge=False)
    largest = max((total for _, _, total in rows), default=1)
    for name, orders, total in rows:
        table.add_row(
            name, f"{orders:,}", f"{total:,}", Bar(largest, 0, total, width=30, color="cyan")
        )
    return Group(table, f"\n[dim]{status}")
