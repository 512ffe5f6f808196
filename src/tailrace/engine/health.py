"""What `/healthcheck` reports."""

import logging
import math
import time

from tailrace.engine.services import Services
from tailrace.errors import TailraceError
from tailrace.log.interface import WANTED_REPLICAS
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

ADVISORY = frozenset({"replication"})
"""Checks that are alike on every node, so that failing them would take all out of service."""

_TOPICS_SECONDS = 300


class Health:
    def __init__(self, services: Services, warehouse: Warehouse) -> None:
        self._services = services
        self._warehouse = warehouse
        self._topics_listed = -math.inf
        self._short_of_replicas: list[str] = []

    def checks(self) -> dict[str, bool]:
        services = self._services
        try:
            reachable = services.log.topic(services.config.node.internal("commands")) is not None
            self._count_replicas()
        except TailraceError:
            reachable = False
        return {
            "metastore": True,
            "kafka": reachable,
            "commandRunner": services.commands.error is None,
            "storage": not self._warehouse.incomplete.damaged,
            "replication": not self._short_of_replicas,
        }

    def _count_replicas(self) -> None:
        if time.monotonic() < self._topics_listed + _TOPICS_SECONDS:
            return
        topics, self._topics_listed = self._services.log.topics(), time.monotonic()
        # The brokers' own topics show how many copies the cluster can hold.
        possible = min(WANTED_REPLICAS, max((topic.replicas for topic in topics), default=1))
        prefix = self._services.config.node.internal("")
        results = {s.topic for s in self._services.catalog.sources.values() if s.derived}
        ours = [t for t in topics if t.name.startswith(prefix) or t.name in results]
        short = [topic.name for topic in ours if topic.replicas < possible]
        if short and short != self._short_of_replicas:
            logger.warning("these topics have under %d replicas: %s", possible, ", ".join(short))
        self._short_of_replicas = short
