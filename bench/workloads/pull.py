"""`pull`: lookups by key over HTTP, from connections that each wait for their answer."""

import json
import random
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

from bench import data
from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.node import Node
from bench.peers import install
from bench.processes import Processes

_CONNECTIONS = 32
_SECONDS = 5
QUERY = "SELECT u_id, name, region FROM users WHERE u_id = {};"


def pull(options: Options) -> dict[str, object]:
    users = list(data.shop(0, options.records // data.RECORDS_A_KEY))
    names = [json.loads(user.value)["name"].encode() for user in users]
    with (
        closing(Topics(options.brokers, "users")) as topics,
        Processes() as ours,
        Processes() as empty,
    ):
        topics.stage(users)()
        node = Node(ours, topics)
        node.sql(
            f"""CREATE SOURCE TABLE users (u_id INT PRIMARY KEY, name STRING, region STRING)
            WITH (kafka_topic='{topics["users"]}', value_format='JSON'); {QUERY.format(0)}"""
        )
        url = empty.start([sys.executable, install.HERE / "empty_handler.py"]).stdout.readline()
        runs = {
            TAILRACE: partial(measure, ours, node.url, len(users), names.__getitem__),
            "empty_handler": partial(measure, empty, url.strip(), len(users), lambda _: b"[]"),
        }
        return compare({name: Contender(run, (1,)) for name, run in runs.items()}, options)


def measure(
    processes: Processes, url: str, keys: int, expected: Callable[[int], bytes], setup: Setup
) -> Run:
    processes.watch()
    _load(url, keys, expected, seconds=1)
    cpu = processes.cpu_seconds()
    answered = _load(url, keys, expected, _SECONDS)
    return Run(answered / _SECONDS, processes.cpu_seconds() - cpu, processes.peak_bytes, answered)


def _load(url: str, keys: int, expected: Callable[[int], bytes], seconds: float) -> int:
    address, pick = urlsplit(url), random.Random(3).randrange
    head = f"POST /query-stream HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: %d\r\n\r\n"
    template = head.encode() + b"%s"
    asked: dict[int, tuple[socket.socket, int, bytes]] = {}

    def ask(connection: socket.socket) -> None:
        key = pick(keys)
        body = b'{"sql":"%s"}' % QUERY.format(key).encode()
        connection.sendall(template % (len(body), body))
        asked[connection.fileno()] = connection, key, b""

    with ExitStack() as stack:
        ready = stack.enter_context(select.epoll())
        for _ in range(_CONNECTIONS):
            connection = socket.create_connection((address.hostname, address.port))
            ready.register(stack.enter_context(connection), select.EPOLLIN)
            ask(connection)
        answered, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            for number, _ in ready.poll(0.1):
                connection, key, response = asked[number]
                response += connection.recv(65_536)
                if not _is_whole(response):
                    asked[number] = connection, key, response
                    continue
                if not response.startswith(b"HTTP/1.1 200") or expected(key) not in response:
                    raise WrongResult(f"key {key} was answered with {response!r}")
                answered += 1
                ask(connection)
    return answered


def _is_whole(response: bytes) -> bool:
    head, _, body = response.partition(b"\r\n\r\n")
    _, has_length, rest = head.partition(b"content-length: ")
    return len(body) >= int(rest.split(b"\r")[0]) if has_length else body.endswith(b"0\r\n\r\n")
