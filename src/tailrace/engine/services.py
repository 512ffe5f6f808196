"""What statements of the ksqlDB dialect work on."""

from dataclasses import dataclass

from tailrace import formats, functions
from tailrace.cluster.commands.log import CommandLog
from tailrace.config import Config
from tailrace.engine.definitions import Definitions
from tailrace.engine.writing import Writer
from tailrace.log import Log
from tailrace.monitoring.statuses import Statuses
from tailrace.monitoring.visibility import visible_streams
from tailrace.plan.catalog import Catalog
from tailrace.query.queries import Queries
from tailrace.rights import READ_ALL, Rights
from tailrace.runtime.supervisor import Supervisor


@dataclass(frozen=True)
class Services:
    config: Config
    log: Log
    schemas: formats.Registry
    functions: functions.Registry
    supervisor: Supervisor
    statuses: Statuses
    definitions: Definitions
    commands: CommandLog
    queries: Queries
    writer: Writer
    rights: Rights = READ_ALL
    """Those of the user to whom `catalog` is shown."""

    @property
    def catalog(self) -> Catalog:
        return visible_streams(self.definitions.catalog, self.rights)
