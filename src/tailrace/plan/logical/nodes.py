"""The logical plan: a query as a tree of relational steps, in plain data.

Every step emits records. A record has a key, a row and a timestamp. The row is flat, and
expressions read it by position and read nothing else, so key columns appear in the row too. A
record with no row is a tombstone in a table and a null value in a stream.

The tree says nothing of partitions or internal topics: `plan/physical/` cuts it into stages.
Columns that no later step reads cost nothing.
"""

from typing import Literal

from msgspec import Struct

from tailrace.plan.expressions import AggregateCall, Expression
from tailrace.schema import Source

DAY_MS = 24 * 60 * 60 * 1000

JoinKind = Literal["INNER", "LEFT", "RIGHT", "OUTER"]


class Scan(Struct, frozen=True, tag="scan"):
    """Reads a stream or a table.

    The row has the source's columns, then ROWTIME, ROWPARTITION and ROWOFFSET, then WINDOWSTART
    and WINDOWEND if it is windowed.
    """

    source: Source


class Filter(Struct, frozen=True, tag="filter"):
    """WHERE or HAVING. In a table, a row that stops passing is deleted."""

    input: "Step"
    predicate: Expression


class Project(Struct, frozen=True, tag="project"):
    """Replaces the row, and keeps the key."""

    input: "Step"
    columns: tuple[Expression, ...]


class Rekey(Struct, frozen=True, tag="rekey"):
    """Replaces the key, for PARTITION BY or before a join. No columns is PARTITION BY NULL.

    The new key's columns are appended to the row. A window stays on the key. In a table the
    expressions may read only key columns, since a tombstone has no others.
    """

    input: "Step"
    key: tuple[Expression, ...]


class FlatMap(Struct, frozen=True, tag="flat_map"):
    """Table functions. Each expression gives an ARRAY, and a column is appended for its items.

    The arrays are read side by side, and the shorter ones are padded with NULL.
    """

    input: "Step"
    arrays: tuple[Expression, ...]


class Window(Struct, frozen=True, kw_only=True):
    kind: Literal["TUMBLING", "HOPPING", "SESSION"]
    size_ms: int
    """For a session, the gap."""
    advance_ms: int | None = None
    grace_ms: int | None = None
    """None where the statement names none."""
    retention_ms: int | None = None
    emit_final: bool = False

    @property
    def grace(self) -> int:
        if self.grace_ms is not None:
            return self.grace_ms
        return 0 if self.emit_final else max(DAY_MS - self.size_ms, 0)


class Aggregate(Struct, frozen=True, tag="aggregate"):
    """GROUP BY, on a stream or a table. The result is a table with `key` as its key.

    The row has `key`, `carried` and `calls`, then WINDOWSTART and WINDOWEND if there is a window.
    """

    input: "Step"
    key: tuple[Expression, ...]
    calls: tuple[AggregateCall, ...]
    window: Window | None = None
    carried: tuple[Expression, ...] = ()
    """Values that are taken from the group's latest record."""


class Within(Struct, frozen=True):
    """A left record at time t meets the right records from t - before to t + after."""

    before_ms: int
    after_ms: int
    grace_ms: int | None = None

    @property
    def grace(self) -> int:
        if self.grace_ms is not None:
            return self.grace_ms
        return max(DAY_MS - self.before_ms - self.after_ms, 0)


class Join(Struct, frozen=True, tag="join"):
    """Joins records with equal keys: stream with stream, stream with table, or table with table.

    The row has the left columns, then the right ones, then the key's.
    """

    left: "Step"
    right: "Step"
    kind: JoinKind
    within: Within | None = None
    """Given exactly when both sides are streams."""

    @property
    def outer(self) -> tuple[bool, bool]:
        """For each side, whether its rows are kept when they have no match."""
        return self.kind in ("LEFT", "OUTER"), self.kind in ("RIGHT", "OUTER")


class ForeignKeyJoin(Struct, frozen=True, tag="foreign_key_join"):
    """Joins two tables, and keeps the left key. The row has the left columns, then the right."""

    left: "Step"
    right: "Step"
    kind: Literal["INNER", "LEFT"]
    foreign_key: tuple[Expression, ...]
    """Over the left row: one for each column of the right key, and of its type."""


Step = Scan | Filter | Project | Rekey | FlatMap | Aggregate | Join | ForeignKeyJoin


class Sink(Struct, frozen=True, tag="sink"):
    """Writes to a topic. The key and the row match the target's key and value columns by position.

    If the target has a TIMESTAMP column, that gives each record its timestamp.
    """

    input: Step
    target: Source


class Output(Struct, frozen=True, tag="output"):
    """Hands rows to a client."""

    input: Step
    key_positions: tuple[int | None, ...] = ()
    """For each column of a table's row, its place in the key, so that a tombstone can show it.

    WINDOWSTART and WINDOWEND count as the two places after the key columns.
    """


class Plan(Struct, frozen=True, kw_only=True):
    root: Sink | Output
    stop_on_bad_timestamp: bool = False
    """Otherwise a record whose TIMESTAMP column cannot be read is a dead letter."""


def inputs(step: Step | Sink | Output) -> tuple[Step, ...]:
    match step:
        case Scan():
            return ()
        case Join() | ForeignKeyJoin():
            return step.left, step.right
        case _:
            return (step.input,)


def bottom_up(step: Step | Sink | Output) -> list[Step]:
    """The steps under a step, from left to right, and each after those that it reads."""
    return [each for child in inputs(step) for each in (*bottom_up(child), child)]


def scans(step: Step | Sink | Output) -> list[Scan]:
    """The sources under a step, from left to right."""
    if isinstance(step, Scan):
        return [step]
    return [scan for child in inputs(step) for scan in scans(child)]


def is_table(step: Step) -> bool:
    match step:
        case Scan():
            return step.source.kind == "TABLE"
        case Aggregate():
            return True
        case _:
            return all(map(is_table, inputs(step)))


def needs_watermark(step: Step) -> bool:
    if isinstance(step, Aggregate):
        return step.window is not None
    return isinstance(step, Join) and not is_table(step)
