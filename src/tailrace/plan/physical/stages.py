"""The physical plan, as plain data. The command log stores it, and a worker runs just what it says.

A stage is a row of operators that runs once for each partition of its input. Its `id` names its
topics and folders, and an operator's `stores` name its state within them. Both are fixed when the
query is created, so no later change to the planner can separate a query from its state.

A step of the logical tree is referred to by its place in `PhysicalPlan.steps`, and a stage by its
place in `PhysicalPlan.stages`.
"""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from tailrace.plan.logical import nodes
from tailrace.schema import Source

LEFT, RIGHT, FIRST_ANSWERS = 0, 1, 2
"""The channels of an inbox. Each foreign-key join in a stage has its own for answers."""
PARTIALS = 1
"""The channel on which an aggregate takes what `Combine` has summed up."""


class Route(Struct, frozen=True):
    """One channel of a stage's inbox."""

    stage: int
    channel: int


class Exit(Struct, frozen=True):
    """The form in which a chain hands its records to the next operator.

    sink    the key as a tuple, and the row
    packed  the packed key, and the row
    keyed   the packed key, and the packed row
    group   the last `split` columns packed as the key, and the others as the row
    lookup  the packed key, and as the row a pair: those last columns packed, and the others
    """

    form: Literal["sink", "packed", "keyed", "group", "lookup"]
    split: int = 0
    keeps_null_keys: bool = False
    """Otherwise a stream's record with a NULL there is dropped, and a `lookup` pair has None."""


class Read(Struct, frozen=True, tag="read"):
    step: int
    keeps_write_time: bool
    """Whether a later stage needs the message's own time as well as the TIMESTAMP column's."""


class ReadChanges(Read, frozen=True, tag="read_changes"):
    """Reads a database's change events, for `ApplyChanges`."""


class Chain(Struct, frozen=True, tag="chain"):
    """Stateless steps over the rows of the step `input`."""

    input: int
    steps: tuple[int, ...]
    exit: Exit


class Unpack(Struct, frozen=True, tag="unpack"):
    """Turns records that came through an inbox into the form that a sink takes."""

    width: int


class Send(Struct, frozen=True, tag="send"):
    route: Route


class Write(Struct, frozen=True, tag="write"):
    """Hands rows to the plan's root: a topic or a client."""


class Stateful(Struct, frozen=True):
    stores: tuple[int, ...]
    """The first byte of the keys of each of its stores."""


class TimedSend(Stateful, frozen=True, tag="timed_send"):
    """Sends to a stage that starts with a `Merge`."""

    route: Route
    of_table: bool


class Merge(Stateful, frozen=True, tag="merge"):
    """Orders the rows of all senders by time, and keeps the watermark."""


class LatestByKey(Stateful, frozen=True, tag="latest_by_key"):
    """Decides which partition of a table's topic has the current record of each key."""

    channel: int


class ApplyChanges(Stateful, frozen=True, tag="apply_changes"):
    """Turns a database's change events into the changes of the plan's table."""


class Converge(Stateful, frozen=True, tag="converge"):
    """Puts together the changes of a key whose row has moved from one upstream task to another."""


class Identify(Stateful, frozen=True, tag="identify"):
    step: int


class Spread(Stateful, frozen=True, tag="spread"):
    """Sends each row of a table to the group that `step` needs it in, and out of its last one."""

    step: int
    channel: int


class Combine(Struct, frozen=True, tag="combine"):
    """Sums up a task's records by key, for an aggregate. What it does not sum goes on."""

    step: int
    partials: Route


class Contenders(Struct, frozen=True, tag="contenders"):
    """Drops the rows of a stream that can no longer be in a top N."""

    step: int


class Aggregate(Stateful, frozen=True, tag="aggregate"):
    step: int


class HashJoin(Stateful, frozen=True, tag="hash_join"):
    step: int


class Union(Struct, frozen=True, tag="union"):
    step: int


class TopN(Stateful, frozen=True, tag="top_n"):
    step: int


class Over(Stateful, frozen=True, tag="over"):
    step: int


class Retract(Stateful, frozen=True, tag="retract"):
    """Hands a client a table's changes as whole rows that come and go."""


class Regroup(Stateful, frozen=True, tag="regroup"):
    """Turns the changes of a table into what each group must undo and add."""


class Presence(Stateful, frozen=True, tag="presence"):
    """Knows which keys are in the result, so that a filter deletes only rows that it let in."""

    filtered: bool


class StreamStreamJoin(Stateful, frozen=True, tag="stream_stream_join"):
    step: int


AsOf = Literal["event", "write", "now"]
"""Which version of a table's row a stream's record joins: that of its own time, that of when it
was written, or the latest."""


class StreamTableJoin(Stateful, frozen=True, tag="stream_table_join"):
    step: int
    as_of: AsOf


class TableTableJoin(Stateful, frozen=True, tag="table_table_join"):
    step: int


class ForeignKeyLeft(Stateful, frozen=True, tag="foreign_key_left"):
    step: int
    requests: Route
    answers: int
    """The channel of this stage's inbox on which they arrive."""


class ForeignKeyRight(Stateful, frozen=True, tag="foreign_key_right"):
    answers: Route
    skips_unchanged: bool = False
    """Whether a row that is the same as before is no news, as from an aggregate it often is."""


Operator = (
    Read
    | ReadChanges
    | ApplyChanges
    | Chain
    | Unpack
    | Send
    | Write
    | TimedSend
    | Merge
    | LatestByKey
    | Converge
    | Identify
    | Spread
    | Combine
    | Contenders
    | HashJoin
    | Union
    | TopN
    | Over
    | Retract
    | Aggregate
    | Regroup
    | Presence
    | StreamStreamJoin
    | StreamTableJoin
    | TableTableJoin
    | ForeignKeyLeft
    | ForeignKeyRight
)


class Stage(Struct, frozen=True):
    id: str
    partitions: int
    """Of its inbox. A stage that reads a source has a task for each partition that it has now."""
    operators: tuple[Operator, ...]
    """Each feeds the next."""
    upstream: tuple[int, ...] = ()
    """The stages that feed its first operator, by channel. None does if it reads a source."""

    @property
    def stateful(self) -> bool:
        return any(isinstance(operator, Stateful) for operator in self.operators)


class PhysicalPlan(Struct, frozen=True, kw_only=True, dict=True):
    root: nodes.Sink | nodes.Output
    """The logical tree, without the columns that nothing reads."""
    stages: tuple[Stage, ...]
    stop_on_bad_timestamp: bool = False
    idle_timeout_ms: int | None = None

    @cached_property
    def steps(self) -> list[nodes.Step]:
        return nodes.bottom_up(self.root)

    @property
    def sources(self) -> list[Source]:
        return [scan.source for scan in nodes.scans(self.root)]

    @property
    def has_watermark(self) -> bool:
        return any(map(nodes.needs_watermark, self.steps))

    def source_of(self, stage: Stage) -> Source | None:
        """What the stage reads, unless that is its inbox."""
        if not isinstance(first := stage.operators[0], Read):
            return None
        scan = self.steps[first.step]
        assert isinstance(scan, nodes.Scan)
        return scan.source

    def streams_above(self, stage: Stage) -> list[Source]:
        """The streams that move the watermark of a stage's results. One may be there twice."""
        if isinstance(last := stage.operators[-1], TimedSend) and last.of_table:
            return []
        if source := self.source_of(stage):
            return [source]
        return [each for index in stage.upstream for each in self.streams_above(self.stages[index])]
