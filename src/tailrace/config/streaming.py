"""Settings of persistent queries and their workers."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class StreamingSettings:
    workers: int = setting("workers", 0, "Worker processes. 0 means one a core.", minimum=0)
    commit_interval_ms: int = setting(
        "ksql.streams.commit.interval.ms",
        100,
        "The longest that a query holds results back, while it keeps up. SET overrides it.",
        minimum=0,
    )
    backlog_interval_ms: int = setting(
        "commit.backlog.interval.ms",
        2000,
        "The commit interval of a query that has a backlog, if it is the longer of the two. "
        "Fewer commits merge more updates, so the query catches up sooner.",
        minimum=0,
    )
    buffering_bytes: int = setting(
        "ksql.streams.cache.max.bytes.buffering",
        10_000_000,
        "0 makes a table emit every update. With any other value, a key's updates are merged "
        "until the next commit. SET overrides it.",
        minimum=0,
    )
    memory_bytes: int = setting(
        "state.memory.bytes",
        0,
        "Memory for the state of all the node's persistent queries, which workers and queries take "
        "as they need it. 0 is a quarter of what the machine or the node's cgroup has.",
        minimum=0,
    )
    state_cache_bytes: int = setting(
        "state.cache.bytes",
        -1,
        "Decoded state that each worker keeps in memory. With -1, they share half of "
        "`state.memory.bytes`.",
        minimum=-1,
    )
    journal_bytes: int = setting(
        "state.journal.bytes",
        -1,
        "Committed changes that each worker keeps in memory before it writes them to RocksDB. "
        "With -1, they share three eighths of `state.memory.bytes`.",
        minimum=-1,
    )
    rocksdb_bytes: int = setting(
        "state.rocksdb.bytes",
        -1,
        "Memory for RocksDB's blocks and write buffers in each worker, 8 MiB at least. With -1, "
        "they divide an eighth of `state.memory.bytes`.",
        minimum=-1,
    )
    replication_factor: int = setting(
        "ksql.streams.replication.factor",
        0,
        "Replicas of a query's internal topics. 0 is three, or one a broker if there are fewer.",
        minimum=0,
    )
    session_timeout_ms: int = setting(
        "ksql.streams.session.timeout.ms",
        10_000,
        "How long a silent node keeps its share of each query before the others take it.",
        minimum=1000,
    )
    max_record_bytes: int = setting(
        "ksql.streams.producer.max.request.size",
        1_000_000,
        "The largest result that a query writes. A larger one becomes a dead letter.",
        minimum=1000,
    )
    retry_max_ms: int = setting(
        "ksql.query.retry.backoff.max.ms",
        30_000,
        "The longest wait before a failed query is tried again.",
        minimum=1,
    )
