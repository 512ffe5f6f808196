"""`latency`: from producing an order to its joined row being committed, under a steady load."""

import time
from contextlib import closing
from functools import partial

import msgspec

from bench import data, jobs, settling
from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.processes import Processes
from bench.workloads.streaming import Start

RATE = 10_000
_SECONDS = 15
_LEFT_OUT_SECONDS = 5
_USERS = 200_000
_FIRST_ID = 1 << 30


def latency(options: Options) -> dict[str, object]:
    warm_up = list(data.shop(jobs.WARM_UP, _USERS))
    latest = {m.key: m.value for m in warm_up if m.topic == "users"}
    users = [int.from_bytes(key) for key, value in latest.items() if value]
    run = partial(_measure, options, warm_up, users)
    alone = partial(jobs.start_tailrace, flags=["--set=workers=1"])
    contenders = {
        TAILRACE: Contender(partial(run, jobs.start_tailrace), threads=(2,)),
        "kafka_streams": Contender(partial(run, jobs.start_kafka_streams), commit_ms=(100,)),
        f"{TAILRACE}_on_one_worker": Contender(partial(run, alone), threads=(1,)),
    }
    return compare(contenders, options, unit="ms at p99")


def _measure(
    options: Options, warm_up: list[data.Message], users: list[int], start: Start, setup: Setup
) -> Run:
    with (
        closing(Topics(options.brokers, "orders", "users", "out")) as topics,
        Processes() as processes,
    ):
        start(jobs.FK_JOIN, processes, topics, setup)
        settling.warm_up(topics, processes, warm_up)
        cpu = processes.cpu_seconds()
        delays = sorted(_drive(topics, users)[_LEFT_OUT_SECONDS * RATE :])
        p99 = delays[len(delays) * 99 // 100] * 1000
        return Run(p99, processes.cpu_seconds() - cpu, processes.peak_bytes, len(delays))


def _drive(topics: Topics, users: list[int]) -> list[float]:
    """Each order's delay, from when it was due: a late sender must not hide a slow engine."""
    count = RATE * (_LEFT_OUT_SECONDS + _SECONDS)
    delays: dict[int, float] = {}
    producer = topics.producer({"linger.ms": 2})
    with closing(topics.consumer("out", topics.ends("out"))) as consumer:
        consumer.poll(1)
        sent, began = 0, time.monotonic()
        while len(delays) < count:
            if (elapsed := time.monotonic() - began) > 10 * count / RATE:
                raise WrongResult(f"{count - len(delays):,} orders were never joined")
            due = range(sent, min(count, int(elapsed * RATE)))
            sent += len(due)
            for number in due:
                user = users[number * 7919 % len(users)]
                order = data.encode(
                    data.Order(user, number, "placed", "eu-west-1", "sku-1", number)
                )
                producer.produce(topics["orders"], order, (_FIRST_ID + number).to_bytes(4))
            producer.poll(0)
            messages = consumer.consume(10_000, 0.005)
            elapsed = time.monotonic() - began
            for message in messages:
                number = int.from_bytes(message.key()) - _FIRST_ID
                if msgspec.json.decode(message.value())["AMOUNT"] != number:
                    raise WrongResult(f"order {number} was joined as {message.value()!r}")
                delays.setdefault(number, elapsed - number / RATE)
    return [delays[number] for number in range(count)]
