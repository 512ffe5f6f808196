"""How a statement that the node writes for a user reaches every replica."""

from tailrace.config import Config
from tailrace.warehouse.syntax.names import quote


def on_cluster(config: Config) -> str:
    """The clause, with a space before it. Without replicas, a node's tables are its own."""
    return f" ON CLUSTER {quote(config.cluster.name)}" if config.node.zookeeper else ""
