"""Makes a table that looks like `streams.<name>` to one query, whatever letter case it uses."""

from collections.abc import Iterable, Iterator, Mapping

from tailrace.errors import did_you_mean
from tailrace.schema import SqlType, StructType
from tailrace.warehouse.external import Stream, Streams, StreamSink
from tailrace.warehouse.failures import failure
from tailrace.warehouse.names import STREAMS, quote
from tailrace.warehouse.session import Session
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import Reference
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.values import clickhouse_type


class PermittedStreams:
    """The database `streams`, as far as one user has the right to it."""

    def __init__(self, streams: Streams, session: Session) -> None:
        self._streams = streams
        self._session = session

    def find(self, name: str) -> Stream | None:
        if stream := self._streams.find(name):
            self._session.rights.require_read(STREAMS, stream.name)
        return stream

    def sink(self, name: str) -> StreamSink:
        if self._session.read_only:
            self._session.rights.require_write(STREAMS, name)
        return self._streams.sink(name)

    def names(self) -> list[str]:
        return [name for name in self._streams.names() if self._session.rights.reads(STREAMS, name)]


def find_stream(streams: Streams, name: str) -> Stream:
    if stream := streams.find(name):
        return stream
    message = f"there is no stream or table called {name}"
    hint = did_you_mean(name.upper(), streams.names()) or "SHOW TABLES FROM streams lists them"
    raise failure("UNKNOWN_TABLE", message, hint=hint)


def match_name(name: str, names: Iterable[str]) -> str | None:
    """The same name if it is there, or else the only one that differs in case alone."""
    alike = [other for other in names if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def stand_in_columns(stream: Stream, spelled: Mapping[str, str], tree: Tree) -> list[str]:
    """Definitions of the stream's columns as `spelled`, and an ALIAS for each other spelling."""
    types = {spelled[column.name]: column.type for column in stream.columns}
    aliases = {
        ".".join(written): ".".join(map(quote, real))
        for node in trees.find(tree, "Identifier")
        for written, real in _readings(trees.parts(node), types)
        if written != real
    }
    return [
        *(f"{quote(name)} {clickhouse_type(type)}" for name, type in types.items()),
        *(f"{quote(name)} ALIAS {real}" for name, real in aliases.items()),
    ]


def _readings(
    path: list[str], types: Mapping[str, SqlType]
) -> Iterator[tuple[list[str], list[str]]]:
    """Each column or field that a dotted name could mean, after a table's name or not."""
    for start in range(min(len(path), 3)):
        real: list[str] = []
        members = types
        for part in path[start:]:
            if not (name := match_name(part, members)):
                break
            real.append(name)
            yield path[start : start + len(real)], list(real)
            type = members[name]
            members = {f.name: f.type for f in type.fields} if isinstance(type, StructType) else {}


def unify_qualifiers(tree: Tree, reference: Reference) -> None:
    """Lets `ORDERS.id` and `streams.Orders.id` find what FROM calls `streams.orders`."""
    name = reference.name.name
    for node in trees.find(tree, "Identifier"):
        path = trees.parts(node)
        path = path[1:] if len(path) > 2 and path[0] == reference.name.database else path
        if len(path) > 1 and reference.alias == name and path[0].casefold() == name.casefold():
            node.update(trees.identifier(name, *path[1:]))
