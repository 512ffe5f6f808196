"""What the queries of one worker share."""

from dataclasses import dataclass

from tailrace.config import Config
from tailrace.formats import open_registry
from tailrace.functions import load_registry
from tailrace.log import Log
from tailrace.runtime.processor import Environment
from tailrace.runtime.tasks.disk import Rocks


class CacheBudget:
    """Shares the state cache out. A query may use what the others leave, and at least its part."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._used: dict[object, int] = {}

    def allowance(self, user: object, used: int) -> int:
        self._used[user] = used
        everybody = list(self._used.values())
        return max(self._total // len(everybody), self._total - sum(everybody) + used)

    def release(self, user: object) -> None:
        self._used.pop(user, None)


@dataclass
class Resources:
    config: Config
    log: Log

    def __post_init__(self) -> None:
        self.rocks = Rocks(self.config.streaming.rocksdb_bytes)
        self.budget = CacheBudget(self.config.streaming.state_cache_bytes)
        self._schemas = open_registry(self.config, self.log)

    def environment(self, query_id: str, coalesce: bool) -> Environment:
        functions = load_registry(self.config.language.functions_module)
        return Environment(
            query_id=query_id, functions=functions, schemas=self._schemas, coalesce=coalesce
        )

    def close(self) -> None:
        self._schemas.close()
        self.log.close()
