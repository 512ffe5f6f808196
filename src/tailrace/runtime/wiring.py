"""Builds the operators that a stage lists, for one task, and connects them, last first."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tailrace.formats import Registry as Schemas
from tailrace.functions import Registry
from tailrace.log import Partition
from tailrace.plan.expressions import columns_used
from tailrace.plan.logical import nodes
from tailrace.plan.logical.monotonic import only_rises
from tailrace.plan.physical import stages
from tailrace.plan.physical.stages import LEFT, PARTIALS, RIGHT, PhysicalPlan, Route, Stage
from tailrace.runtime.exchange.merge import Merge
from tailrace.runtime.exchange.senders import Sender, TimedSender
from tailrace.runtime.operators.aggregates.combining import Combine, Partials
from tailrace.runtime.operators.aggregates.folding import Folding, Timing, result_entry
from tailrace.runtime.operators.aggregates.groups import Distinct, Groups, Results
from tailrace.runtime.operators.aggregates.sessions import Sessions
from tailrace.runtime.operators.aggregates.windows import LocalDays, TimeWindows
from tailrace.runtime.operators.base import (
    SLICE,
    Emit,
    EmitMerged,
    Operator,
    Record,
    Relay,
    TimedOperator,
)
from tailrace.runtime.operators.chain import Entry, compile_chain, listed_entry
from tailrace.runtime.operators.database_changes import ApplyChanges, ChangeScanner
from tailrace.runtime.operators.generations import Generations, Notice
from tailrace.runtime.operators.joins.foreign_key_left import ForeignKeyLeft
from tailrace.runtime.operators.joins.foreign_key_right import ForeignKeyRight
from tailrace.runtime.operators.joins.hash_join import HashJoin
from tailrace.runtime.operators.joins.sides import Sides, hash_joined_entry, joined_entry, pair_test
from tailrace.runtime.operators.joins.stream_stream import StreamStreamJoin
from tailrace.runtime.operators.joins.stream_table import StreamTableJoin
from tailrace.runtime.operators.joins.table_table import TableTableJoin
from tailrace.runtime.operators.over import Over
from tailrace.runtime.operators.provenance import Provenance
from tailrace.runtime.operators.sink import RetractingWriter, RowWriter, TopicWriter
from tailrace.runtime.operators.tables import (
    Coalesce,
    Converge,
    Identify,
    LatestByKey,
    Presence,
    Regroup,
    Spread,
    unpacking,
)
from tailrace.runtime.operators.timeline import Timeline
from tailrace.runtime.operators.top_n import Contenders, FirstRow, Leaders, TopN, order_of
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.scanner import Scanner, source_entry
from tailrace.runtime.state import State
from tailrace.runtime.values import encode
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
    overflow: Callable[[Outbox], None] | None = None
    """Takes output in the middle of a step that has much of it, so that it does not pile up."""


@dataclass(frozen=True)
class _Steps:
    """A chain that waits for the operator before it, which knows how its records are laid out."""

    steps: list[nodes.Step]
    exit: stages.Exit
    emit: Emit


def _from_channel(emit: EmitMerged, channel: int, records: list[Record], sender: int = 0) -> None:
    emit(records, [channel] * len(records))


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
        self._senders: list[Sender] = []
        self.scanner: Scanner | ChangeScanner | None = None
        self.merge: Merge | None = None
        self.timed_sender: TimedSender | None = None
        self.rows_out = 0
        self._plan, self._stage, self._number = plan, stage, number
        self._state, self._env, self._sources = state, env, sources
        self._provenance = Provenance(env.query_id, [s.topic for s in plan.sources], self.outbox)
        first: Any = None
        for operator in reversed(stage.operators):
            first = self._build(operator, first)
        if isinstance(first, Converge):
            self.channels[LEFT] = first
        elif isinstance(first, HashJoin):
            for side in LEFT, RIGHT:
                self.channels[side] = partial(_from_channel, first, side)
        elif first:
            for channel in set(range(len(stage.upstream))) - self.channels.keys():
                self.channels[channel] = lambda records, _: first(records)

    def _build(self, operator: stages.Operator, following: Any) -> Any:
        """Returns what takes the operator's input, or None if it reads for itself."""
        store = self._state.open
        match operator:
            case stages.Write():
                return self._counted(self._sink())
            case stages.Retract((shown,)):
                return RetractingWriter(store(shown), self.outbox)
            case stages.Send(route):
                return self._counted(self._sender(route))
            case stages.TimedSend((progress,), route, of_table):
                self.timed_sender = TimedSender(
                    route,
                    self._plan.stages[route.stage].partitions,
                    self._number,
                    self.outbox,
                    store(progress),
                    of_table=of_table,
                )
                return self._counted(self._add(self.timed_sender))
            case stages.Chain(_, steps, exit):
                return _Steps([self._plan.steps[place] for place in steps], exit, following)
            case stages.Unpack(width):
                return unpacking(width, following)
            case stages.Presence((keys,), filtered):
                return Presence(store(keys), filtered, following)
            case stages.Regroup((rows,)):
                return Regroup(store(rows), following)
            case stages.LatestByKey():
                return self._latest_by_key(operator, following)
            case stages.Converge((rows,)):
                return Converge(store(rows), following)
            case stages.Identify((serials,), place):
                emit = self._listed(self._step(place, nodes.Identify), following)
                return Identify(store(serials), self._number, emit)
            case stages.Spread():
                return self._spread(operator, following)
            case stages.Union(place):
                emit = self._listed(union := self._step(place, nodes.Union), following)
                return emit if nodes.is_table(union) else Relay(emit)
            case stages.Contenders(place):
                return Contenders(self._step(place, nodes.TopN), following)
            case stages.TopN():
                return self._top_n(operator, following)
            case stages.Over(numbers, place):
                emit = self._listed(over := self._step(place, nodes.Over), following)
                late, opened = self._provenance.late, list(map(store, numbers))
                return self._add(Over(over, self._env.functions, opened, emit, late))
            case stages.HashJoin(numbers, place):
                join = self._step(place, nodes.HashJoin)
                emit = self._joined(join, following)
                test = pair_test(join, self._env.functions)
                return self._add(HashJoin(join, test, list(map(store, numbers)), emit))
            case stages.Combine(place, route) if self._env.coalesce:
                partials = Partials(self._step(place, nodes.Aggregate), self._env.functions)
                return self._add(Combine(partials, self._counted(self._sender(route)), following))
            case stages.Combine():
                return following
            case stages.Aggregate():
                return self._aggregate(operator, following)
            case stages.StreamStreamJoin() | stages.StreamTableJoin() | stages.TableTableJoin():
                return self._join(operator, following)
            case stages.ForeignKeyLeft():
                return self._foreign_key_left(operator, following)
            case stages.ForeignKeyRight((rows, crowds, rounds), answers, skips_unchanged):
                stores = store(rows, raw=True), store(crowds), store(rounds)
                answer = partial(self._answer, self._sender(answers))
                right = self._add(ForeignKeyRight(*stores, answer, skips_unchanged))
                self.channels[LEFT] = right.request
                return right.change
            case stages.Merge((lanes,)):
                timed = following if isinstance(following, TimedOperator) else None
                where = self._plan, self._stage, self._sources, store(lanes, raw=True)
                now = self._env.wall_clock()
                self.merge = self._add(Merge(*where, following, timed, self.timed_sender, now))
            case stages.ApplyChanges(numbers):
                root = self._plan.root
                assert isinstance(root, nodes.Sink)
                opened = list(map(store, numbers))
                parts = opened, self._provenance, following, self._env.wall_clock
                return self._add(ApplyChanges(root.target, *parts))
            case stages.ReadChanges(place):
                events = self._step(place, nodes.Scan).source
                self.scanner = ChangeScanner(events, self._env.schemas, self._provenance, following)
            case stages.Read():
                self.scanner = self._scanner(operator, following)
            case _:
                raise AssertionError(f"{operator} has the wrong number of stores")
        return None

    def _counted(self, emit: Emit) -> Emit:
        def counted(records: list[Record]) -> None:
            self.rows_out += len(records)
            emit(records)

        return counted

    def _answer(self, sender: Sender, partition: int, rows: list[Any]) -> None:
        self.rows_out += len(rows)
        sender.send_to(partition, rows)

    def _sink(self) -> Emit:
        root, env = self._plan.root, self._env
        if isinstance(root, nodes.Output):
            return RowWriter(root, self.outbox)
        return TopicWriter(root.target, env.schemas, self._provenance, self.outbox, env.wall_clock)

    def _sender(self, route: Route) -> Sender:
        partitions = self._plan.stages[route.stage].partitions
        self._senders.append(Sender(route, partitions, self._number, self.outbox))
        return self._add(self._senders[-1])

    def _scanner(self, read: stages.Read, following: _Steps) -> Scanner:
        scan, first = self._step(read.step, nodes.Scan), following.steps[0]
        assert isinstance(first, nodes.Project)
        reader = SourceReader(scan.source, self._env.schemas, columns_used(*first.columns))
        return Scanner(
            reader,
            sum(isinstance(step, nodes.Scan) for step in self._plan.steps[: read.step]),
            self._provenance,
            self._chained(source_entry(scan, reader.layout), following),
            None if nodes.is_table(scan) else self.timed_sender,
            keeps_write_time=read.keeps_write_time,
            stops_on_bad_time=self._plan.stop_on_bad_timestamp,
        )

    def _latest_by_key(self, operator: stages.LatestByKey, following: Any) -> object:
        (lasts, deleted), channel = operator.stores, operator.channel
        is_merged = isinstance(self._stage.operators[0], stages.Merge)
        store = self._state.open(lasts, raw=True)
        generations = Generations(
            store, self._provenance, lambda: bool(self.merge and self.merge.holds_lost_partition)
        )
        emit = partial(_from_channel, following, channel) if is_merged else following
        table = self._add(LatestByKey(store, self._state.open(deleted), generations, emit))
        self.tables.append(table)
        return table.feeding_merged(channel, following) if is_merged else table

    def announce(self, notice: Notice) -> None:
        """Only a table takes back a deleted topic's records. Events have happened all the same."""
        source = self._plan.source_of(self._stage)
        if source and source.kind == "TABLE" and isinstance(self.scanner, Scanner):
            (self.timed_sender or self._senders[0]).broadcast(notice.record)

    def _spread(self, spread: stages.Spread, emit: Emit) -> Emit:
        store, step = self._state.open(spread.stores[0]), self._plan.steps[spread.step]
        if isinstance(step, nodes.TopN):
            spreading = Spread(store, order_of(step), None, emit)
            return Leaders(step, spreading) if only_rises(step) else spreading
        # A row with a NULL in its join key matches nothing, but an outer join keeps it.
        is_kept = self._step(spread.step, nodes.HashJoin).outer[spread.channel]
        return Spread(store, None, bytes([0, spread.channel]) if is_kept else None, emit)

    def _top_n(self, operator: stages.TopN, following: _Steps) -> object:
        step, (roots, pages) = self._step(operator.step, nodes.TopN), operator.stores
        store, emit, coalesce = self._state.open, self._listed(step, following), self._env.coalesce
        if nodes.is_table(step.input) or step.has_positions:
            return self._add(TopN(step, store(roots), store(pages), emit, coalesce=coalesce))
        emit = self._add(Coalesce(emit)) if coalesce else emit
        return FirstRow(step, store(roots, raw=True), store(pages), emit)

    def _aggregate(self, aggregate: stages.Aggregate, following: _Steps) -> object:
        step = self._step(aggregate.step, nodes.Aggregate)
        if not step.calls and not step.window:
            counts, emit = (
                self._state.open(aggregate.stores[0]),
                self._chained(result_entry(step), following),
            )
            return Distinct(counts, nodes.is_table(step.input), emit)
        window, late = step.window, self._provenance.late
        timing: Timing = "commit" if self._env.coalesce else "each"
        filtered = any(isinstance(each, nodes.Filter) for each in following.steps)
        functions, (*numbers, pages) = self._env.functions, aggregate.stores
        chain = compile_chain(result_entry(step), following.steps, following.exit, functions, None)
        final = window is not None and window.emit_final
        results = Results(
            chain, filtered, self._passing_on(following.emit), "close" if final else timing
        )
        folding = Folding(step, functions, self._state.open(pages), filtered=filtered)
        store = self._state.open(numbers[0], shape=folding.shape)
        if window and window.kind == "SESSION":
            stores = [store, *map(self._state.open, numbers[1:])]
            return self._add(Sessions(window, folding, stores, results, late))
        groups = Groups(folding, store, results, encode((1,)) if step.total else None)
        if window is None:
            self.channels[PARTIALS] = lambda partials, _: groups.take_partials(partials)
            return self._add(groups)
        if window.zone:
            return self._add(LocalDays(window, groups, Timeline(store), late))
        sums_panes = step.is_combinable and results.timing != "each"
        panes = Partials(step, functions) if sums_panes else None
        return self._add(TimeWindows(window, groups, Timeline(store), late, panes))

    def _join(
        self,
        operator: stages.StreamStreamJoin | stages.StreamTableJoin | stages.TableTableJoin,
        following: _Steps,
    ) -> object:
        join = self._step(operator.step, nodes.Join)
        sides, emit = Sides.of(join), self._joined(join, following)
        stores = list(map(self._state.open, operator.stores))
        if join.within:
            test, late = pair_test(join, self._env.functions), self._provenance.late
            return self._add(StreamStreamJoin(sides, join.within, test, stores, emit, late))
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

    def _joined(
        self, join: nodes.Join | nodes.ForeignKeyJoin | nodes.HashJoin, following: _Steps
    ) -> Emit:
        entry = hash_joined_entry(join) if isinstance(join, nodes.HashJoin) else joined_entry(join)
        emit = self._chained(entry, following)
        return self._add(Coalesce(emit)) if self._env.coalesce and nodes.is_table(join) else emit

    def _listed(
        self, step: nodes.Identify | nodes.Union | nodes.TopN | nodes.Over, following: _Steps
    ) -> Emit:
        return self._chained(listed_entry(step), following)

    def _chained(self, entry: Entry, following: _Steps) -> Callable[[Iterable[Record]], None]:
        spill, emit = self._passing_on(following.emit, 0), self._passing_on(following.emit)
        chain = compile_chain(entry, following.steps, following.exit, self._env.functions, spill)
        return lambda records: emit(chain(records))

    def _passing_on(self, emit: Emit, least: int = 2 * SLICE) -> Emit:
        """After more records than a slice usually gives, the task's output is taken at once."""
        if (overflow := self._env.overflow) is None:
            return emit

        def passing_on(records: list[Record]) -> None:
            emit(records)
            if len(records) >= least:
                for sender in self._senders if not least else ():
                    sender.flush()
                overflow(self.outbox.take())

        return passing_on

    def _step(self, place: int, kind: type[S]) -> S:
        step = self._plan.steps[place]
        assert isinstance(step, kind)
        return step

    def _add(self, operator: Built) -> Built:
        self.operators.insert(0, operator)
        return operator
