"""Builds the operators that a stage lists, for one task, and connects them, last first."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from tailrace.formats import Registry as Schemas
from tailrace.functions import Registry
from tailrace.log import Partition
from tailrace.plan.expressions import columns_used
from tailrace.plan.logical import nodes
from tailrace.plan.physical import stages
from tailrace.plan.physical.stages import LEFT, RIGHT, PhysicalPlan, Route, Stage
from tailrace.runtime.exchange.merge import Merge
from tailrace.runtime.exchange.senders import Sender, TimedSender
from tailrace.runtime.operators.aggregates.folding import Folding, Timing, result_entry
from tailrace.runtime.operators.aggregates.groups import Groups, Results
from tailrace.runtime.operators.aggregates.sessions import Sessions
from tailrace.runtime.operators.aggregates.windows import TimeWindows
from tailrace.runtime.operators.base import Emit, Operator, TimedOperator
from tailrace.runtime.operators.chain import Chain, Entry, compile_chain
from tailrace.runtime.operators.joins.foreign_key_left import ForeignKeyLeft
from tailrace.runtime.operators.joins.foreign_key_right import ForeignKeyRight
from tailrace.runtime.operators.joins.sides import Sides, joined_entry
from tailrace.runtime.operators.joins.stream_stream import StreamStreamJoin
from tailrace.runtime.operators.joins.stream_table import StreamTableJoin
from tailrace.runtime.operators.joins.table_table import TableTableJoin
from tailrace.runtime.operators.provenance import Provenance
from tailrace.runtime.operators.sink import RowWriter, TopicWriter
from tailrace.runtime.operators.tables import Coalesce, LatestByKey, Presence, Regroup, unpacking
from tailrace.runtime.operators.timeline import Timeline
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.scanner import Scanner, source_entry
from tailrace.runtime.state import State
from tailrace.sources.reader import SourceReader
from tailrace.sources.times import wall_clock_ms

S = TypeVar("S", bound=nodes.Step)
Built = TypeVar("Built", bound=Operator)


@dataclass(frozen=True, kw_only=True)
class Environment:
    """What a query needs besides its plan."""

    query_id: str
    functions: Registry
    schemas: Schemas
    coalesce: bool = False
    """Whether to emit only the last update to each key of a table in a commit."""
    wall_clock: Callable[[], int] = wall_clock_ms


@dataclass(frozen=True)
class _Steps:
    """A chain that waits for the operator before it, which knows how its records are laid out."""

    steps: list[nodes.Step]
    exit: stages.Exit
    emit: Emit


class Wiring:
    def __init__(
        self,
        plan: PhysicalPlan,
        stage: Stage,
        number: int,
        state: State,
        env: Environment,
        sources: Collection[Partition],
    ) -> None:
        self.outbox = Outbox()
        self.operators: list[Operator] = []
        """Each is before those that it feeds."""
        self.channels: dict[int, Callable[[list[Any], int], None]] = {}
        """What takes the rows of a channel that is not merged, with the task that sent them."""
        self.tables: list[LatestByKey] = []
        self.scanner: Scanner | None = None
        self.merge: Merge | None = None
        self.timed_sender: TimedSender | None = None
        self._plan, self._stage, self._number = plan, stage, number
        self._state, self._env, self._sources = state, env, sources
        self._provenance = Provenance(env.query_id, [s.topic for s in plan.sources], self.outbox)
        first: Any = None
        for operator in reversed(stage.operators):
            first = self._build(operator, first)
        if first:
            channel = RIGHT if LEFT in self.channels else LEFT
            self.channels[channel] = lambda records, _: first(records)

    def _build(self, operator: stages.Operator, following: Any) -> Any:
        """Returns what takes the operator's input, or None if it reads for itself."""
        store = self._state.open
        match operator:
            case stages.Write():
                return self._sink()
            case stages.Send(route):
                return self._sender(route)
            case stages.TimedSend((progress,), route):
                self.timed_sender = TimedSender(
                    route,
                    self._plan.stages[route.stage].partitions,
                    self._number,
                    self.outbox,
                    store(progress),
                    of_table=not self._plan.streams_above(self._stage),
                )
                return self._add(self.timed_sender)
            case stages.Chain(_, steps, exit):
                return _Steps([self._plan.steps[place] for place in steps], exit, following)
            case stages.Unpack(width):
                return unpacking(width, following)
            case stages.Presence((keys,), filtered):
                return Presence(store(keys), filtered, following)
            case stages.Regroup((rows,)):
                return Regroup(store(rows), following)
            case stages.LatestByKey((lasts, deleted), channel):
                table = LatestByKey(store(lasts, raw=True), store(deleted), self._provenance)
                self.tables.append(table)
                if isinstance(self._stage.operators[0], stages.Merge):
                    return table.feeding_merged(channel, following)
                return table.feeding(following)
            case stages.Aggregate():
                return self._aggregate(operator, following)
            case stages.StreamStreamJoin() | stages.StreamTableJoin() | stages.TableTableJoin():
                return self._join(operator, following)
            case stages.ForeignKeyLeft():
                return self._foreign_key_left(operator, following)
            case stages.ForeignKeyRight((rows, crowds, rounds), answers):
                stores = store(rows, raw=True), store(crowds), store(rounds)
                right = self._add(ForeignKeyRight(*stores, self._sender(answers).send_to))
                self.channels[LEFT] = right.request
                return right.change
            case stages.Merge((lanes,)):
                timed = following if isinstance(following, TimedOperator) else None
                place = self._plan, self._stage, self._sources, store(lanes, raw=True)
                now = self._env.wall_clock()
                self.merge = self._add(Merge(*place, following, timed, self.timed_sender, now))
            case stages.Read():
                self.scanner = self._scanner(operator, following)
            case _:
                raise AssertionError(f"{operator} has the wrong number of stores")
        return None

    def _sink(self) -> Emit:
        root, env = self._plan.root, self._env
        if isinstance(root, nodes.Output):
            return RowWriter(root, self.outbox)
        return TopicWriter(root.target, env.schemas, self._provenance, self.outbox, env.wall_clock)

    def _sender(self, route: Route) -> Sender:
        partitions = self._plan.stages[route.stage].partitions
        return self._add(Sender(route, partitions, self._number, self.outbox))

    def _scanner(self, read: stages.Read, following: _Steps) -> Scanner:
        scan, first = self._step(read.step, nodes.Scan), following.steps[0]
        assert isinstance(first, nodes.Project)
        reader = SourceReader(scan.source, self._env.schemas, columns_used(*first.columns))
        chain = self._chain(source_entry(scan, reader.layout), following)
        return Scanner(
            reader,
            sum(isinstance(step, nodes.Scan) for step in self._plan.steps[: read.step]),
            self._provenance,
            lambda records: following.emit(chain(records)),
            None if nodes.is_table(scan) else self.timed_sender,
            keeps_write_time=read.keeps_write_time,
            stops_on_bad_time=self._plan.stop_on_bad_timestamp,
        )

    def _aggregate(self, aggregate: stages.Aggregate, following: _Steps) -> Operator:
        step = self._step(aggregate.step, nodes.Aggregate)
        window, late = step.window, self._provenance.late
        timing: Timing = "commit" if self._env.coalesce else "each"
        filtered = any(isinstance(each, nodes.Filter) for each in following.steps)
        chain = self._chain(result_entry(step), following)
        final = window is not None and window.emit_final
        results = Results(chain, filtered, following.emit, "close" if final else timing)
        folding = Folding(step, self._env.functions, filtered)
        store = self._state.open(aggregate.stores[0], shape=folding.shape)
        if window and window.kind == "SESSION":
            stores = [store, *map(self._state.open, aggregate.stores[1:])]
            return self._add(Sessions(window, folding, stores, results, late))
        groups = Groups(folding, store, results)
        return self._add(TimeWindows(window, groups, Timeline(store), late) if window else groups)

    def _join(
        self,
        operator: stages.StreamStreamJoin | stages.StreamTableJoin | stages.TableTableJoin,
        following: _Steps,
    ) -> object:
        join = self._step(operator.step, nodes.Join)
        sides, emit = Sides.of(join), self._joined(join, following)
        stores = list(map(self._state.open, operator.stores))
        if join.within:
            late = self._provenance.late
            return self._add(StreamStreamJoin(sides, join.within, stores, emit, late))
        if isinstance(operator, stages.StreamTableJoin):
            return self._add(StreamTableJoin(sides, operator.as_of, stores, self._provenance, emit))
        return TableTableJoin(sides, stores[0], emit)

    def _foreign_key_left(self, operator: stages.ForeignKeyLeft, following: _Steps) -> Emit:
        join, (rows, progress) = self._step(operator.step, nodes.ForeignKeyJoin), operator.stores
        stores = self._state.open(rows, raw=True), self._state.open(progress)
        ask = self._sender(operator.requests)
        left = ForeignKeyLeft(join, *stores, ask, self._joined(join, following))
        self.channels[operator.answers] = lambda answers, _: left.answer(answers)
        return left.change

    def _joined(self, join: nodes.Join | nodes.ForeignKeyJoin, following: _Steps) -> Emit:
        chain = self._chain(joined_entry(join), following)

        def emit(records: list[Any]) -> None:
            following.emit(chain(records))

        return self._add(Coalesce(emit)) if self._env.coalesce and nodes.is_table(join) else emit

    def _chain(self, entry: Entry, following: _Steps) -> Chain:
        return compile_chain(entry, following.steps, following.exit, self._env.functions)

    def _step(self, place: int, kind: type[S]) -> S:
        step = self._plan.steps[place]
        assert isinstance(step, kind)
        return step

    def _add(self, operator: Built) -> Built:
        self.operators.insert(0, operator)
        return operator
