"""Settings of replicas and of traffic between nodes."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class ClusterSettings:
    name: str = setting("cluster.name", "default", "The name that ON CLUSTER takes.")
    session_timeout_ms: int = setting(
        "cluster.session.timeout.ms",
        6000,
        "How long a silent leader keeps the lead. ZooKeeper may round it into its own limits.",
        minimum=1000,
    )
    retention_ms: int = setting(
        "cluster.replication.retention.ms",
        86_400_000,
        "How long a new table's replication topic keeps a block. A replica that is further "
        "behind copies the table from another.",
        minimum=1000,
    )
