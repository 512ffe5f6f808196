"""Settings that say which node this is and where its topics are."""

from dataclasses import dataclass
from pathlib import Path

from tailrace.config.setting import family, setting


@dataclass(frozen=True)
class NodeSettings:
    data_dir: Path = setting("data.dir", Path("tailrace-data"), "Where the node keeps its data.")
    bootstrap_servers: str = setting(
        "bootstrap.servers", "", "Kafka brokers, comma-separated. Empty means embedded topics."
    )
    kafka: dict[str, str] = family(
        "kafka", "librdkafka options for the node's own brokers, such as SASL and TLS.", secret=True
    )
    service_id: str = setting(
        "ksql.service.id", "default", "Nodes with the same id and brokers form a cluster."
    )
    zookeeper: str = setting("zookeeper", "", "ZooKeeper servers. Setting it turns on replicas.")
    shard: int = setting("shard", 1, "This node's shard: the `{shard}` macro.", minimum=0)
    replica: str = setting("replica", "r1", "This node's name in its shard: the `{replica}` macro.")
    macros: dict[str, str] = family("macros", "More macros, by name.")

    def internal(self, name: str) -> str:
        """The name of one of the cluster's own topics, groups or transactional ids."""
        return f"_tailrace-{self.service_id}-{name}"

    @property
    def all_macros(self) -> dict[str, str]:
        return {**self.macros, "shard": str(self.shard), "replica": self.replica}
