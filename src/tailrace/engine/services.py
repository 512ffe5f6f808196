"""The running parts of a node that statements work on."""

from dataclasses import dataclass

from tailrace import formats, functions
from tailrace.config import Config
from tailrace.engine.definitions import Definitions
from tailrace.engine.writing import Writer
from tailrace.log import Log
from tailrace.plan.catalog import Catalog
from tailrace.query.queries import Queries
from tailrace.runtime.supervisor import Supervisor


@dataclass(frozen=True)
class Parts:
    config: Config
    log: Log
    schemas: formats.Registry
    functions: functions.Registry
    supervisor: Supervisor
    definitions: Definitions
    queries: Queries
    writer: Writer

    @property
    def catalog(self) -> Catalog:
        return self.definitions.catalog
