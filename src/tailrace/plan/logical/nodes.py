"""The logical plan: a query as a tree of relational steps, in plain data.

Every step emits records. A record has a key, a row and a timestamp. The row is flat, and
expressions read it by position and read nothing else, so key columns appear in the row too. A
record with no row is a tombstone in a table and a null value in a stream.

The tree says nothing of partitions or internal topics: `plan/physical/` cuts it into stages.
Columns that no later step reads cost nothing.
"""

from typing import Literal

from msgspec import Struct

from tailrace.days import DAY_MS
from tailrace.plan.expressions import AggregateCall, Expression, constant
from tailrace.schema import BIGINT, INTEGER, Primitive, Source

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

    The new key's columns are appended to the row. In a table the expressions may read only key
    columns, since a tombstone has no others, and must tell all rows apart.
    """

    input: "Step"
    key: tuple[Expression, ...]
    keeps_window: bool = True


class Identify(Struct, frozen=True, tag="identify"):
    """Makes a table of a stream. Each row gets a number of its own, appended, as its key."""

    input: "Step"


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
    zone: str | None = None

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
    total: bool = False
    """Whether `key` is a constant, and its one row exists also when the input has none."""

    @property
    def size(self) -> int | None:
        """The place among `calls` of one that counts a group's rows."""
        return next((place for place, call in enumerate(self.calls) if call == COUNT_ROWS), None)

    @property
    def is_combinable(self) -> bool:
        """Whether partial results of a stream give the same, in whatever order they come."""
        distinct = (each for call in self.calls if call.distinct for each in call.arguments)
        plain = all(call.function in _COMBINABLE for call in self.calls)
        plain &= all(isinstance(argument.type, Primitive) for argument in distinct)
        return bool(self.calls) and plain and not self.carried and not is_table(self.input)


_COMBINABLE = ("COUNT", "SUM", "AVG", "MIN", "MAX")
EXTREMES = ("MIN", "MAX", "TOPK", "TOPKDISTINCT")
"""The aggregates whose results come from the least or the greatest few values."""
COUNT_ROWS = AggregateCall("COUNT", (constant(1, INTEGER),), (), BIGINT)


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
    condition: Expression | None = None
    """What else a pair of two streams' rows must meet."""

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


class HashJoin(Struct, frozen=True, tag="hash_join"):
    """Joins two tables on any equalities, many to many.

    The row has the left columns, then the right ones, then the key's. The key is the left one and
    the right one, with NULLs for a side that is missing.
    """

    left: "Step"
    right: "Step"
    kind: JoinKind
    left_key: tuple[Expression, ...]
    right_key: tuple[Expression, ...]
    condition: Expression | None = None
    marks_unmatched: bool = False
    """Whether the key ends with which side is missing, since a side's own key may be NULL."""

    @property
    def outer(self) -> tuple[bool, bool]:
        return self.kind in ("LEFT", "OUTER"), self.kind in ("RIGHT", "OUTER")


class Union(Struct, frozen=True, tag="union"):
    """All the records of some streams, or of some tables that have no key in common."""

    branches: tuple["Step", ...]


class Sort(Struct, frozen=True):
    expression: Expression
    descending: bool = False
    nulls_first: bool = False


RankFunction = Literal["ROW_NUMBER", "RANK", "DENSE_RANK"]


class TopN(Struct, frozen=True, tag="top_n"):
    """The rows of each partition whose rank `by` one function is at most `limit`, as a table.

    The row has the input's columns, then one for each of `functions`, then the key's. The key is
    the input's. For a stream it is the partition's, and then the row's position if there can be
    more than one.
    """

    input: "Step"
    partition: tuple[Expression, ...]
    order: tuple[Sort, ...]
    by: RankFunction
    limit: int
    functions: tuple[RankFunction, ...] = ()

    @property
    def has_positions(self) -> bool:
        is_one_a_partition = self.partition and (self.by, self.limit) == ("ROW_NUMBER", 1)
        return not is_table(self.input) and not is_one_a_partition


class OverCall(Struct, frozen=True):
    """An aggregate over a frame that ends at the current row.

    LAG is one too: its arguments are the value and the default, and its frame starts at its row.
    """

    call: AggregateCall
    unit: Literal["ROWS", "RANGE"]
    preceding: int | None


class Over(Struct, frozen=True, tag="over"):
    """Appends a column for each call to a stream's rows, taken in order of time.

    The key becomes the partition's.
    """

    input: "Step"
    partition: tuple[Expression, ...]
    calls: tuple[OverCall, ...]


Step = (
    Scan
    | Filter
    | Project
    | Rekey
    | FlatMap
    | Identify
    | Aggregate
    | Join
    | ForeignKeyJoin
    | HashJoin
    | Union
    | TopN
    | Over
)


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
    retracts: bool = False
    """Whether a row that is replaced or deleted is first sent again, whole, as a tombstone."""


class Plan(Struct, frozen=True, kw_only=True):
    root: Sink | Output
    stop_on_bad_timestamp: bool = False
    """Otherwise a record whose TIMESTAMP column cannot be read is a dead letter."""


def inputs(step: Step | Sink | Output) -> tuple[Step, ...]:
    match step:
        case Scan():
            return ()
        case Join() | ForeignKeyJoin() | HashJoin():
            return step.left, step.right
        case Union():
            return step.branches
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


def sources_of(step: Step | Sink | Output) -> tuple[Source, ...]:
    return tuple({scan.source.name: scan.source for scan in scans(step)}.values())


def is_table(step: Step) -> bool:
    match step:
        case Scan():
            return step.source.kind == "TABLE"
        case Aggregate() | Identify() | TopN():
            return True
        case _:
            return all(map(is_table, inputs(step)))


def needs_watermark(step: Step) -> bool:
    if isinstance(step, Aggregate):
        return step.window is not None
    return isinstance(step, Join | Union | Over) and not is_table(step)


def is_stored_table(step: Step) -> bool:
    """Whether each row is made from one record of a table's topic, and from nothing else."""
    if isinstance(step, Filter | Project | Rekey):
        return is_stored_table(step.input)
    return isinstance(step, Scan) and step.source.kind == "TABLE"
