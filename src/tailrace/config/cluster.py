"""Settings of replicas and of traffic between nodes."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class ClusterSettings:
    name: str = setting("cluster.name", "default", "The name that ON CLUSTER takes.")
