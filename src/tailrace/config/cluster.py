"""Settings of replicas and of traffic between nodes."""

from dataclasses import dataclass
from pathlib import Path

from tailrace.config.setting import setting


@dataclass(frozen=True)
class ClusterSettings:
    name: str = setting("cluster.name", "default", "The name that ON CLUSTER takes.")
    session_timeout_ms: int = setting(
        "cluster.session.timeout.ms",
        6000,
        "How long a silent node counts as alive, and a silent leader keeps the lead. ZooKeeper "
        "may round it into its own limits.",
        minimum=1000,
    )
    max_staleness_ms: int = setting(
        "cluster.max.staleness.ms",
        60_000,
        "How long a node that is cut off from Kafka, while others may not be, still answers from "
        "its own replicas and table caches.",
        minimum=1000,
    )
    retention_ms: int = setting(
        "cluster.replication.retention.ms",
        86_400_000,
        "How long a replication topic keeps a block that some replica has. A replica that is "
        "further behind copies the table from another.",
        minimum=1000,
    )
    advertised_listener: str = setting(
        "ksql.advertised.listener",
        "",
        "The URL at which other nodes reach this one's ksqlDB port. Empty derives it from `host`.",
    )
    tls_ca: Path | None = setting(
        "cluster.tls.ca",
        None,
        "PEM certificates that other nodes' are checked against. Without it, the system's "
        "authorities and this node's own `tls.certificate` are trusted.",
    )
    zookeeper_login: str = setting(
        "cluster.zookeeper.login",
        "",
        "`user:password` in ZooKeeper's `digest` scheme. The cluster's znodes are then its alone.",
        secret=True,
    )
    zookeeper_tls: bool = setting(
        "cluster.zookeeper.tls.enable", False, "Connects to ZooKeeper by TLS, and verifies it."
    )
    zookeeper_ca: Path | None = setting(
        "cluster.zookeeper.tls.ca", None, "PEM certificates to trust beside the system's."
    )
    zookeeper_certificate: Path | None = setting(
        "cluster.zookeeper.tls.certificate", None, "A PEM certificate chain to show to ZooKeeper."
    )
    zookeeper_key: Path | None = setting(
        "cluster.zookeeper.tls.key", None, "Its PEM private key, not encrypted."
    )
    standby_reads: bool = setting(
        "ksql.query.pull.enable.standby.reads",
        False,
        "Answers pull queries from this node's own copy of each table, and not from its owner's.",
    )
    max_distributed_bytes: int = setting(
        "cluster.distributed.max.bytes",
        1 << 30,
        "The most that one read of a Distributed table may fetch from all shards together.",
        minimum=1,
    )
