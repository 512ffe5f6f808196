"""The syntax tree of ksqlDB's statements. `tree` has the expressions and queries in them."""

from dataclasses import dataclass
from typing import Literal

from tailrace.sql.tree import Constant, Expression, Node, Select, Type

SourceKind = Literal["STREAM", "TABLE"]


@dataclass(frozen=True)
class Property(Node):
    """One entry of a WITH clause. Its name is in upper case."""

    name: str
    value: Constant


@dataclass(frozen=True)
class ColumnDefinition(Node):
    name: str
    type: Type
    constraint: Literal["KEY", "PRIMARY KEY", "HEADERS", "HEADER"] | None = None
    header: str | None = None


# Statements that change the catalog


@dataclass(frozen=True)
class CreateSource(Node):
    kind: SourceKind
    name: str
    columns: tuple[ColumnDefinition, ...]
    properties: tuple[Property, ...]
    or_replace: bool = False
    if_not_exists: bool = False
    read_only: bool = False
    """CREATE SOURCE STREAM or CREATE SOURCE TABLE."""


@dataclass(frozen=True)
class CreateAsSelect(Node):
    kind: SourceKind
    name: str
    properties: tuple[Property, ...]
    query: Select
    or_replace: bool = False
    if_not_exists: bool = False


@dataclass(frozen=True)
class InsertSelect(Node):
    target: str
    properties: tuple[Property, ...]
    query: Select


@dataclass(frozen=True)
class AlterSource(Node):
    kind: SourceKind
    name: str
    added: tuple[ColumnDefinition, ...]


@dataclass(frozen=True)
class DropSource(Node):
    kind: SourceKind
    name: str
    if_exists: bool = False
    delete_topic: bool = False
    cascade: bool = False


@dataclass(frozen=True)
class CreateType(Node):
    name: str
    type: Type
    if_not_exists: bool = False


@dataclass(frozen=True)
class DropType(Node):
    name: str
    if_exists: bool = False


@dataclass(frozen=True)
class CreateView(Node):
    name: str
    query: Select
    or_replace: bool = False
    if_not_exists: bool = False


@dataclass(frozen=True)
class DropView(Node):
    name: str
    if_exists: bool = False
    cascade: bool = False


@dataclass(frozen=True)
class ControlQuery(Node):
    action: Literal["TERMINATE", "PAUSE", "RESUME"]
    query_id: str | None
    """None for ALL."""


Definition = (
    CreateSource
    | CreateAsSelect
    | InsertSelect
    | AlterSource
    | DropSource
    | CreateType
    | DropType
    | CreateView
    | DropView
    | ControlQuery
)


# Other statements


@dataclass(frozen=True)
class InsertValues(Node):
    target: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Expression, ...], ...]


@dataclass(frozen=True)
class Delete(Node):
    target: str
    where: Expression | None


Listing = Literal[
    "STREAMS",
    "TABLES",
    "VIEWS",
    "TOPICS",
    "QUERIES",
    "PROPERTIES",
    "TYPES",
    "FUNCTIONS",
    "VARIABLES",
]


@dataclass(frozen=True)
class Show(Node):
    """SHOW or LIST."""

    what: Listing
    extended: bool = False
    all: bool = False
    """SHOW ALL TOPICS."""


@dataclass(frozen=True)
class DescribeSource(Node):
    name: str
    extended: bool = False


@dataclass(frozen=True)
class DescribeAll(Node):
    """DESCRIBE STREAMS or DESCRIBE TABLES."""

    kind: SourceKind
    extended: bool = False


@dataclass(frozen=True)
class DescribeFunction(Node):
    name: str


@dataclass(frozen=True)
class Explain(Node):
    subject: "Select | CreateAsSelect | InsertSelect | str"
    """A statement with a query, or the id of a persistent query."""


@dataclass(frozen=True)
class PrintTopic(Node):
    topic: str
    from_beginning: bool = False
    interval: int | None = None
    limit: int | None = None


@dataclass(frozen=True)
class SetProperty(Node):
    name: str
    value: str | None
    """None for UNSET."""


@dataclass(frozen=True)
class AlterSystem(Node):
    name: str
    value: str


@dataclass(frozen=True)
class Define(Node):
    name: str
    value: str | None
    """None for UNDEFINE."""


@dataclass(frozen=True)
class AssertTopic(Node):
    topic: str
    properties: tuple[Property, ...] = ()
    timeout_ms: int | None = None
    exists: bool = True


@dataclass(frozen=True)
class AssertSchema(Node):
    subject: str | None
    id: int | None
    timeout_ms: int | None = None
    exists: bool = True


@dataclass(frozen=True)
class RunScript(Node):
    path: str


# Statements about Kafka Connect

ConnectorKind = Literal["SOURCE", "SINK"]


@dataclass(frozen=True)
class CreateConnector(Node):
    kind: ConnectorKind
    name: str
    config: tuple[Property, ...]
    """Quoted names keep their letter case."""
    if_not_exists: bool = False


@dataclass(frozen=True)
class DropConnector(Node):
    name: str
    if_exists: bool = False


@dataclass(frozen=True)
class DescribeConnector(Node):
    name: str


@dataclass(frozen=True)
class ShowConnectors(Node):
    kind: ConnectorKind | None = None


@dataclass(frozen=True)
class ShowConnectorPlugins(Node):
    pass


ConnectorStatement = (
    CreateConnector | DropConnector | DescribeConnector | ShowConnectors | ShowConnectorPlugins
)

Statement = (
    Definition
    | ConnectorStatement
    | Select
    | InsertValues
    | Delete
    | Show
    | DescribeSource
    | DescribeAll
    | DescribeFunction
    | Explain
    | PrintTopic
    | SetProperty
    | AlterSystem
    | Define
    | AssertTopic
    | AssertSchema
    | RunScript
)
