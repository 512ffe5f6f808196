"""`tailrace serve`: runs a node until a signal stops it."""

import gc
import logging
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event

from tailrace.cli.terminal import visible_lines
from tailrace.config.loading import assignments, load

logger = logging.getLogger("tailrace")


def run_node(flags: Mapping[str, object], assigned: Sequence[str], file: Path | None) -> None:
    start_logging()
    config = load({**assignments(assigned), **flags}, file=file, environment=os.environ)
    logger.setLevel(config.server.log_level.upper())
    stop = stop_on_signals()

    # Modules live for ever, so collecting among them only slows the start and later pauses.
    gc.disable()
    from tailrace.formats import has_native_formats
    from tailrace.log import has_native_client
    from tailrace.runtime.key_map import has_native_state
    from tailrace.server.node import running
    from tailrace.warehouse.store import SEES_WRITE_ERRORS

    gc.freeze()
    # A block of ingestion holds every message as an object, and none of them is in a cycle.
    gc.set_threshold(400_000, 20, 100)
    gc.enable()
    with running(config) as node:
        uses = has_native_client, has_native_formats, has_native_state
        logger.info(
            "Kafka's messages move in %s; Avro and Protobuf are read in %s; state is cached in %s",
            *("C" if use() else "Python, as the C module is missing" for use in uses),
        )
        if not SEES_WRITE_ERRORS:
            logger.warning("without the C modules, a disk that fills up can damage columnar tables")
        logger.info("ready: ksqlDB at %s, ClickHouse at %s", node.ksql_url, node.clickhouse_url)
        wait(stop)
        logger.info("stopping")
    logger.info("stopped")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indenting keeps a line break in a user's text from passing for a new entry.
        return visible_lines(super().format(record)).replace("\n", "\n    ")


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def stop_on_signals() -> Event:
    """An event that SIGTERM or Ctrl-C sets. Sending the same signal again ends the process."""
    stop = Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    # A terminal that closes stops the node too, unless it runs under nohup.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: stop.set())
    return stop


def wait(stop: Event) -> None:
    # A signal that another thread receives does not interrupt this one's wait.
    while not stop.wait(0.2):
        pass
