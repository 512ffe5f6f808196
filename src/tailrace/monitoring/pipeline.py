"""The pipeline as a graph: from topics, through queries and views, to tables."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from tailrace.cluster.commands.routing import on_cluster
from tailrace.cluster.membership.members import NodeName
from tailrace.delivery.ingestion import Ingestion
from tailrace.delivery.status import FeedStatus
from tailrace.log import Log, partitions_of
from tailrace.monitoring.dead_letters import DeadLetters
from tailrace.monitoring.objects import engine_of, user_tables
from tailrace.monitoring.recent import Recent
from tailrace.monitoring.statuses import NodeStatus, Statuses, across_nodes
from tailrace.monitoring.visibility import visible_streams
from tailrace.plan.catalog import Catalog as StreamCatalog
from tailrace.rights import Rights
from tailrace.schema import quoted
from tailrace.status import FailedExpression, StageStatus, Status
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable, Table
from tailrace.warehouse.warehouse import Warehouse

Kind = Literal[
    "topic", "stream", "streaming table", "query", "consumer", "view", "table", "connector"
]


class Connector(Struct):
    name: str
    is_source: bool
    state: str
    error: str | None
    topics: list[str]


class NodeShare(Struct, kw_only=True):
    """One node's part in a query or a feed."""

    shard: int
    replica: str
    state: str
    leads: bool
    messages: int
    failed: int
    """Those of `messages` that became dead letters."""
    lag_messages: int
    lag_seconds: float
    error: str | None


class Node(Struct, kw_only=True, omit_defaults=True):
    id: str
    kind: Kind
    name: str
    inputs: list[str]
    detail: str = ""
    sql_name: str | None = None
    """How a SELECT names it."""
    state: str | None = None
    messages: int | None = None
    """A count that only rises, except when a node restarts. Its slope is the rate."""
    lag_messages: int | None = None
    lag_seconds: float | None = None
    error: str | None = None
    watermark_ms: int | None = None
    watermark_held_by: str = ""
    late_records: int = 0
    state_bytes: int = 0
    stages: dict[str, StageStatus] = {}
    failed_expressions: tuple[FailedExpression, ...] = ()
    dead_letters: int = 0
    dead_letter_source: str | None = None
    replicas: list[NodeShare] = []
    actions: dict[str, str] = {}
    """The SQL that starts, stops and restarts it."""


class Graph(Struct):
    time: float
    nodes: list[Node]
    """Each after its inputs, unless they form a loop."""
    failing: list[str]
    """The checks of `/healthcheck` that do not pass."""


class Pipeline:
    def __init__(
        self,
        log: Log,
        catalog: Callable[[], StreamCatalog],
        warehouse: Warehouse,
        ingestion: Ingestion,
        statuses: Statuses,
        dead_letters: DeadLetters,
        connectors: Callable[[], list[Connector]],
        health: Callable[[], dict[str, bool]],
    ) -> None:
        self._log = log
        self._catalog = catalog
        self._warehouse = warehouse
        self._ingestion = ingestion
        self._statuses = statuses
        self._dead_letters = dead_letters
        self._ends = Recent[dict[str, int]](self._read_ends, {})
        self._connectors = Recent[list[Connector]](connectors, [])
        self._health = Recent[dict[str, bool]](health, {"kafka": False}, at_first={})
        self._dead = Recent[dict[str, int]](dead_letters.counts, {})

    def graph(self, rights: Rights) -> Graph:
        nodes: dict[str, Node] = {}
        ends = self._ends.get()
        self._add_streaming(nodes, ends)
        self._add_columnar(nodes, ends)
        self._add_connectors(nodes, ends)
        if rights.limited:
            nodes = self._visible(nodes, rights)
        statuses, dead = self._statuses.all(), self._dead.get()
        ordered = _in_order(nodes)
        for node in ordered:
            node.dead_letters = dead.get(node.dead_letter_source or "", 0)
            if node.actions:
                _measure(node, statuses)
            elif node.kind in ("view", "table"):
                _inherit(node, [nodes[id] for id in node.inputs])
        failing = [check for check, passes in self._health.get().items() if not passes]
        return Graph(time.time(), ordered, failing)

    def _visible(self, nodes: dict[str, Node], rights: Rights) -> dict[str, Node]:
        streams = visible_streams(self._catalog(), rights)
        ids = {f"source:{name}" for name in streams.sources}
        ids |= {f"query:{id}" for id in streams.queries}
        ids |= {f"table:{t.name}" for t in user_tables(self._warehouse.catalog, rights)}
        may_read = self._dead_letters.may_read(rights)
        kept = [
            node
            for id, node in nodes.items()
            if id in ids and (not node.dead_letter_source or may_read(node.dead_letter_source))
        ]
        topics = [nodes[id] for node in kept for id in node.inputs if id.startswith("topic:")]
        return {node.id: node for node in (*topics, *kept)}

    def _add_streaming(self, nodes: dict[str, Node], ends: Mapping[str, int]) -> None:
        catalog = self._catalog()
        for source in catalog.sources.values():
            inputs = [f"query:{query.id}" for query in catalog.writers(source.name)]
            if not source.derived:
                inputs.append(self._topic(nodes, "", source.topic, ends))
            nodes[f"source:{source.name}"] = Node(
                id=f"source:{source.name}",
                kind="stream" if source.kind == "STREAM" else "streaming table",
                name=source.name,
                inputs=inputs,
                detail=f"{source.value_format.name} in the topic {source.topic}",
                sql_name=quoted(source.name),
                messages=ends.get(source.topic),
            )
        for query in catalog.queries.values():
            pause, resume = f"PAUSE {quoted(query.id)};", f"RESUME {quoted(query.id)};"
            nodes[f"query:{query.id}"] = Node(
                id=f"query:{query.id}",
                kind="query",
                name=query.id,
                inputs=[
                    # The events behind a copy of a database's table are not in the catalog.
                    f"source:{source.name}"
                    if source.name in catalog.sources
                    else self._topic(nodes, "", source.topic, ends)
                    for source in query.sources
                ],
                dead_letter_source=query.id,
                actions={"start": resume, "stop": pause, "restart": f"{pause} {resume}"},
            )

    def _add_columnar(self, nodes: dict[str, Node], ends: Mapping[str, int]) -> None:
        catalog = self._warehouse.catalog
        topics = {(s.database, s.table): s.topics for s in self._ingestion.status()}
        for table in user_tables(catalog):
            node = self._table_node(table, catalog)
            if isinstance(table, KafkaTable):
                where = table.settings.get("kafka_cluster") or table.settings.get(
                    "kafka_broker_list"
                )
                for topic in topics.get(table.name, ()):
                    node.inputs.append(self._topic(nodes, str(where or ""), topic, ends))
            nodes[node.id] = node

    def _add_connectors(self, nodes: dict[str, Node], ends: Mapping[str, int]) -> None:
        for connector in self._connectors.get():
            id = f"connector:{connector.name}"
            topics = [self._topic(nodes, "", topic, ends) for topic in connector.topics]
            nodes[id] = Node(
                id=id,
                kind="connector",
                name=connector.name,
                inputs=[] if connector.is_source else topics,
                state=connector.state,
                error=connector.error,
            )
            for topic in topics if connector.is_source else ():
                nodes[topic].inputs.append(id)

    def _table_node(self, table: Table, catalog: Catalog) -> Node:
        name, view = table.name, catalog.views.get(table.name)
        writers = [v for v in catalog.views.values() if v.table == name and not v.name.hidden]
        node = Node(
            id=f"table:{name}",
            kind="consumer" if isinstance(table, KafkaTable) else "view" if view else "table",
            name=name.name if name.database == "default" else str(name),
            inputs=[f"table:{writer.name}" for writer in writers],
            detail=engine_of(table),
        )
        if view:
            stream = view.stream
            node.inputs = [f"source:{stream.name}" if stream else f"table:{view.source}"]
        elif node.kind == "table":
            node.sql_name = name.sql
        if node.kind == "consumer" or (view and view.stream):
            target = name.sql + on_cluster(self._warehouse.config)
            verbs = ("start", "stop", "restart")
            node.actions = {verb: f"SYSTEM {verb.upper()} CONSUME {target};" for verb in verbs}
            node.dead_letter_source = str(name)
        return node

    def _topic(self, nodes: dict[str, Node], where: str, name: str, ends: Mapping[str, int]) -> str:
        where = "" if where == self._warehouse.config.node.bootstrap_servers else where
        sinks = [s for s in self._catalog().sources.values() if s.derived and s.topic == name]
        if (id := f"topic:{where}:{name}") in nodes:
            return id
        nodes[id] = Node(
            id=id,
            kind="topic",
            name=name,
            inputs=[] if where else [f"source:{sink.name}" for sink in sinks],
            detail=where and f"On {where}",
            messages=None if where else ends.get(name),
        )
        return id

    def _read_ends(self) -> dict[str, int]:
        sources = self._catalog().sources.values()
        names = {s.topic for s in sources} | {s.envelope.topic for s in sources if s.envelope}
        names.update(topic for status in self._ingestion.status() for topic in status.topics)
        topics = [topic for topic in self._log.topics() if topic.name in names] if names else []
        ends = self._log.ends([p for t in topics for p in partitions_of(t)]) if topics else {}
        return {topic.name: sum(ends[p] for p in partitions_of(topic)) for topic in topics}


def _measure(node: Node, statuses: Sequence[NodeStatus]) -> None:
    name = node.id.partition(":")[2]
    parts = {
        each.node: status
        for each in statuses
        if (status := (each.queries if node.kind == "query" else each.feeds).get(name))
    }
    whole = across_nodes(list(parts.values()))
    node.replicas = [_share(*item) for item in parts.items()]
    node.state, node.messages = whole.state.lower(), whole.records_in
    if node.kind != "query" and whole.state == "PAUSED":
        node.state = "no view"
    node.watermark_ms, node.watermark_held_by = whole.watermark_ms, whole.watermark_held_by
    node.late_records, node.state_bytes = whole.late_records, whole.state_bytes
    node.failed_expressions, node.stages = whole.failed_expressions, whole.stages
    node.lag_messages, node.lag_seconds = whole.lag_messages, whole.lag_seconds
    node.error = next((share.error for share in node.replicas if share.error), None)


def _share(node: NodeName, status: Status) -> NodeShare:
    is_feed = isinstance(status, FeedStatus)
    return NodeShare(
        shard=node.shard,
        replica=node.replica,
        state=status.state.lower(),
        leads=isinstance(status, FeedStatus) and status.is_leader,
        messages=status.records_in,
        failed=status.dead_letters,
        lag_messages=status.lag_messages,
        lag_seconds=status.lag_seconds,
        # A query keeps its last error after it has recovered.
        error=status.error if is_feed or status.state == "ERROR" else None,
    )


def _inherit(node: Node, inputs: Sequence[Node]) -> None:
    """A block passes through a feed's views and lands in one step, so they share its figures."""
    if fed := [each for each in inputs if each.lag_messages is not None]:
        node.messages = sum(each.messages or 0 for each in fed)
        node.lag_messages = sum(each.lag_messages or 0 for each in fed)
        node.lag_seconds = max(each.lag_seconds or 0.0 for each in fed)


def _in_order(nodes: Mapping[str, Node]) -> list[Node]:
    for node in nodes.values():
        node.inputs = [id for id in node.inputs if id in nodes]
    placed: dict[str, Node] = {}
    waiting = list(nodes.values())
    while waiting:
        ready = [node for node in waiting if all(id in placed for id in node.inputs)]
        placed |= {node.id: node for node in ready or waiting[:1]}
        waiting = [node for node in waiting if node.id not in placed]
    return list(placed.values())
