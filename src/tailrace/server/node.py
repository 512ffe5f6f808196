"""Runs a node: the engine, and both ports on an event loop in a thread of their own."""

import asyncio
import resource
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from threading import Thread

from starlette.types import ASGIApp

from tailrace.config import Config
from tailrace.config.server import ServerSettings
from tailrace.engine.core import Engine
from tailrace.errors import ConfigError
from tailrace.server.access import is_loopback
from tailrace.server.apps import clickhouse_app, ksql_app
from tailrace.server.ports import Port, check_tls, close_idle_connections
from tailrace.server.users import Users

_SPARE_THREADS = 32
"""Beyond those that ClickHouse statements can hold, so that other requests still run."""
_DRAIN_SECONDS = 5


@dataclass(frozen=True)
class Node:
    engine: Engine
    ksql_url: str
    clickhouse_url: str


@contextmanager
def running(config: Config) -> Iterator[Node]:
    """Both ports answer inside the block. Leaving it ends requests, commits and stops."""
    settings, users = config.server, Users(config.server.users)
    _check_exposure(settings)
    check_tls(settings)
    _allow_many_files()
    with ExitStack() as stack:
        ksql = stack.enter_context(closing(Port(settings, settings.ksql_port, "--ksql-port")))
        clickhouse = Port(settings, settings.clickhouse_port, "--clickhouse-port")
        stack.callback(clickhouse.close)
        engine = stack.enter_context(Engine.open(config))
        # The ksqlDB port opens last, so its health check speaks for both.
        apps = {clickhouse: clickhouse_app(engine, users), ksql: ksql_app(engine, users)}
        stack.enter_context(_serving(apps, config))
        stack.callback(engine.end_push_queries)
        engine.peers.advertise(ksql.number, clickhouse.number)
        yield Node(engine, ksql.url, clickhouse.url)


@contextmanager
def _serving(apps: dict[Port, ASGIApp], config: Config) -> Iterator[None]:
    started: Future[None] = Future()
    stop: Future[None] = Future()
    thread = Thread(
        target=lambda: asyncio.run(_serve(apps, config, started, stop)), name="http", daemon=True
    )
    thread.start()
    try:
        started.result()
        yield
    finally:
        stop.set_result(None)
        # A statement that cannot be interrupted fails once the engine closes under it.
        thread.join(_DRAIN_SECONDS + 2)


async def _serve(
    apps: dict[Port, ASGIApp], config: Config, started: Future[None], stop: Future[None]
) -> None:
    threads = ThreadPoolExecutor(
        config.warehouse.max_concurrent_queries + _SPARE_THREADS, "statement"
    )
    asyncio.get_running_loop().set_default_executor(threads)
    try:
        for port, app in apps.items():
            await port.serve(app)
    except Exception as error:
        return started.set_exception(error)
    numbers, idle_seconds = [port.number for port in apps], config.server.idle_timeout_seconds
    sweeper = asyncio.create_task(close_idle_connections(numbers, idle_seconds))
    own_tasks = asyncio.all_tasks()
    started.set_result(None)
    await asyncio.wrap_future(stop)
    sweeper.cancel()
    for port in apps:
        port.stop()
    for task in await _unfinished_after(_DRAIN_SECONDS) - own_tasks:
        task.cancel()
    await _unfinished_after(_DRAIN_SECONDS)
    return None


async def _unfinished_after(seconds: float) -> set[asyncio.Task[object]]:
    """Waits for every other task. Granian's own end with the last open response."""
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others, timeout=seconds)
    return asyncio.all_tasks() - {asyncio.current_task()}


def _check_exposure(settings: ServerSettings) -> None:
    if not (is_loopback(settings.host) or settings.users or settings.allow_anonymous):
        raise ConfigError(
            f"listening on {settings.host} would let anyone who can reach it run any statement",
            hint="declare users, or pass --set allow.anonymous=true",
        )


def _allow_many_files() -> None:
    """The usual soft limit of 1,024 would stop at about as many subscribers."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
