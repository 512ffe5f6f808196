"""What the queries of one worker share."""

from dataclasses import dataclass

from tailrace.config import Config
from tailrace.formats import open_registry
from tailrace.functions import load_registry
from tailrace.log import Log
from tailrace.runtime.processor import Environment
from tailrace.runtime.tasks.budget import Budgets
from tailrace.runtime.tasks.disk import Rocks


@dataclass
class Resources:
    config: Config
    log: Log
    budgets: Budgets

    def __post_init__(self) -> None:
        self.rocks = Rocks(self.budgets.rocksdb_bytes)
        self._schemas = open_registry(self.config, self.log)

    def environment(self, query_id: str, coalesce: bool) -> Environment:
        functions = load_registry(self.config.language.functions_module)
        return Environment(
            query_id=query_id, functions=functions, schemas=self._schemas, coalesce=coalesce
        )

    def close(self) -> None:
        self._schemas.close()
        self.log.close()
