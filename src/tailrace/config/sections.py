"""All the settings of a node, by section."""

from dataclasses import dataclass, field

from tailrace.config.cluster import ClusterSettings
from tailrace.config.ingestion import IngestionSettings
from tailrace.config.language import LanguageSettings
from tailrace.config.node import NodeSettings
from tailrace.config.queries import QuerySettings
from tailrace.config.server import ServerSettings
from tailrace.config.streaming import StreamingSettings
from tailrace.config.warehouse import WarehouseSettings


@dataclass(frozen=True)
class Config:
    node: NodeSettings = field(default_factory=NodeSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    language: LanguageSettings = field(default_factory=LanguageSettings)
    streaming: StreamingSettings = field(default_factory=StreamingSettings)
    queries: QuerySettings = field(default_factory=QuerySettings)
    warehouse: WarehouseSettings = field(default_factory=WarehouseSettings)
    ingestion: IngestionSettings = field(default_factory=IngestionSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
