"""Flink SQL as a peer: the jobs of `jobs.sql`, tuned as its own users would."""

import re

from bench.broker import Topics
from bench.figures import Setup
from bench.peers import install
from bench.processes import Processes

BACKENDS = "hashmap", "rocksdb"

_PARTS = re.split(
    r"^-- ([a-z\d-]+) ?([\w,]*)\n", (install.HERE / "flink/jobs.sql").read_text(), flags=re.M
)
KEYS = dict(zip(_PARTS[1::3], _PARTS[2::3], strict=True))
"""For each job, the key columns of its result, with commas between. A stream has none."""
_SQL = dict(zip(_PARTS[1::3], _PARTS[3::3], strict=True))

_BANDS = {"": "", **{f"{band}_": f"FILTER (WHERE {band})" for band in ("low", "middle", "high")}}
_RAW_KEYS = {"filter": "k", "fk-join": ""}
"""The jobs whose results have Kafka's own keys, with the column if there is no primary key."""


def start(job: str, processes: Processes, topics: Topics, setup: Setup) -> None:
    settings = _settings(processes, setup) | {
        f"result.{name}": value for name, value in _sink(job, topics, setup).items()
    }
    pairs = (f"{name}={value}" for name, value in settings.items())
    processes.start([*install.flink(), _script(job, topics), KEYS[job], *pairs])


def _script(job: str, topics: Topics) -> str:
    json = f"""'properties.bootstrap.servers' = '{topics.brokers}', 'value.format' = 'json',
        'properties.group.id' = '{topics["flink"]}',
        'properties.isolation.level' = 'read_committed'"""
    return (_SQL["sources"] + _SQL[job]).format(
        prefix=topics.prefix,
        json=json,
        appended=f"{json}, 'scan.startup.mode' = 'earliest-offset'",
        raw_key="'key.format' = 'raw', 'value.fields-include' = 'EXCEPT_KEY'",
        bids=", ".join(f"COUNT(*) {only} AS {band}bids" for band, only in _BANDS.items()),
        bidders_and_auctions=", ".join(
            f"COUNT(DISTINCT {of}) {only} AS {band}{of}s"
            for of in ("bidder", "auction")
            for band, only in _BANDS.items()
        ),
    )


def _settings(processes: Processes, setup: Setup) -> dict[str, object]:
    return {
        "parallelism.default": setup.threads,
        "pipeline.object-reuse": "true",
        "execution.checkpointing.interval": f"{setup.commit_ms} ms",
        "execution.checkpointing.mode": "EXACTLY_ONCE",
        "execution.checkpointing.dir": (processes.folder / "checkpoints").as_uri(),
        "execution.checkpointing.incremental": "true",
        "state.backend.type": setup.backend,
        "taskmanager.memory.managed.size": "2 gb",
        "table.exec.mini-batch.enabled": "true",
        "table.exec.mini-batch.allow-latency": f"{setup.commit_ms} ms",
        "table.exec.mini-batch.size": 50_000,
        "table.optimizer.agg-phase-strategy": "TWO_PHASE",
        "table.local-time-zone": "UTC",
        "restart-strategy.type": "none",
        "io.tmp.dirs": processes.folder,
        "rest.bind-address": "127.0.0.1",
        "rest.bind-port": 0,
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
    }


def _sink(job: str, topics: Topics, setup: Setup) -> dict[str, object]:
    options: dict[str, object] = {
        "topic": topics["out"],
        "properties.bootstrap.servers": topics.brokers,
        "properties.transaction.timeout.ms": 900_000,
        "properties.compression.type": "lz4",
        "properties.batch.size": 256 << 10,
        "properties.linger.ms": 100,
        "sink.delivery-guarantee": "exactly-once",
        "sink.transactional-id-prefix": topics["flink"],
        "sink.transaction-naming-strategy": "POOLING",
        "value.format": "json",
    }
    if KEYS[job]:
        # A key's updates are merged until the next commit, as Tailrace's are.
        options["sink.buffer-flush.max-rows"] = 100_000
        options["sink.buffer-flush.interval"] = f"{setup.commit_ms} ms"
        options["key.format"] = "json"
    if job in _RAW_KEYS:
        options |= {"key.format": "raw", "value.fields-include": "EXCEPT_KEY"}
        options |= {"key.fields": column} if (column := _RAW_KEYS[job]) else {}
    return options
