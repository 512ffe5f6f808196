"""Builds the operators of one task from its stage, and connects them, last first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tailrace.formats import Registry as Schemas
from tailrace.functions import Registry
from tailrace.log import Batch
from tailrace.plan.expressions import columns_used
from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import LEFT, RIGHT, Route, Stage
from tailrace.runtime.exchange.merge import Merge, Merged
from tailrace.runtime.exchange.senders import Exchange, TimedExchange
from tailrace.runtime.operators.aggregates.folding import Folding, Timing, result_entry
from tailrace.runtime.operators.aggregates.groups import Groups, Results
from tailrace.runtime.operators.aggregates.sessions import Sessions
from tailrace.runtime.operators.aggregates.windows import TimeWindows
from tailrace.runtime.operators.base import SLICE, Emit, Operator
from tailrace.runtime.operators.chain import Entry, Exit, compile_chain
from tailrace.runtime.operators.joins.foreign_key_left import ForeignKeyLeft
from tailrace.runtime.operators.joins.foreign_key_right import ForeignKeyRight
from tailrace.runtime.operators.joins.sides import Sides, joined_entry
from tailrace.runtime.operators.joins.stream_stream import StreamJoin
from tailrace.runtime.operators.joins.stream_table import StreamTableJoin
from tailrace.runtime.operators.joins.table_table import TableJoin
from tailrace.runtime.operators.provenance import Causes
from tailrace.runtime.operators.sink import RowWriter, TopicWriter
from tailrace.runtime.operators.source import SourceReader
from tailrace.runtime.operators.tables import Coalesce, Presence, Regroup
from tailrace.runtime.operators.timeline import Timeline
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.state import State


@dataclass(frozen=True, kw_only=True)
class Environment:
    """What a query needs besides its plan."""

    query_id: str
    functions: Registry
    schemas: Schemas
    coalesce: bool = False
    """Whether to emit only the last update to each key of a table in a commit."""


@dataclass(frozen=True)
class _Run:
    """Some stateless steps, and where their records go."""

    steps: Sequence[nodes.Step]
    exit: Exit
    emit: Emit

    @property
    def filtered(self) -> bool:
        return any(isinstance(step, nodes.Filter) for step in self.steps)


class Wiring:
    """The order in which stores are made is part of the state's format."""

    def __init__(self, stage: Stage, partition: int, state: State, env: Environment) -> None:
        self.outbox = Outbox()
        self.operators: list[Operator] = []
        """Each is before those that it feeds."""
        self.channels: dict[int, Callable[[list[Any], int], None]] = {}
        """What takes the rows of a channel, with the partition that sent them."""
        self.merge: Merge | None = None
        self.marks: TimedExchange | None = None
        self.read: Callable[[Batch], None] | None = None
        self._stage, self._partition, self._state, self._env = stage, partition, state, env
        topics = [scan.source.topic for scan in nodes.scans(stage.plan.root)]
        self._causes = Causes(env.query_id, topics, self.outbox)
        match stage.head:
            case nodes.Scan():
                self._scan(stage.head, self._body())
            case nodes.Aggregate():
                self._aggregate(stage.head, self._body())
            case nodes.Join():
                self._join(stage.head, self._body())
            case nodes.ForeignKeyJoin():
                self._lookup()

    def _body(self) -> _Run:
        """Builds all that follows the head, and returns the run that the head feeds."""
        stage = self._stage
        exit, emit = self._route(stage.route) if stage.route else self._sink()
        steps, lookups = list(stage.steps), list(stage.lookups)
        while lookups:
            lookup = lookups.pop()
            at = max(i for i, step in enumerate(steps) if isinstance(step, nodes.ForeignKeyJoin))
            exit, emit = self._foreign_key_left(lookup, _Run(steps[at + 1 :], exit, emit))
            del steps[at:]
        return _Run(steps, exit, emit)

    def _sink(self) -> tuple[Exit, Emit]:
        root = self._stage.plan.root
        if isinstance(root, nodes.Output):
            return Exit("sink"), RowWriter(root, self.outbox)
        return Exit("sink"), TopicWriter(root.target, self._env.schemas, self._causes, self.outbox)

    def _route(self, route: Route) -> tuple[Exit, Emit]:
        send: Exchange | TimedExchange
        if route.stage.merges:
            store = self._state.new_store()
            send = self.marks = TimedExchange(route, self._partition, self.outbox, store)
        else:
            send = Exchange(route, self._partition, self.outbox)
        self._add(send)
        match target := route.stage.head:
            case nodes.Aggregate() if nodes.is_table(target.input):
                return Exit("lookup", len(target.key)), Regroup(self._state.new_store(), send)
            case nodes.Aggregate():
                return Exit("group", len(target.key)), send
            case nodes.Join():
                return Exit("keyed", keeps_null_keys=Sides.of(target).outer[route.channel]), send
        return Exit("keyed"), send

    def _scan(self, scan: nodes.Scan, run: _Run) -> None:
        stage, first = self._stage, run.steps[0]
        assert isinstance(first, nodes.Project)
        reader = SourceReader(
            scan,
            stage.scan_number,
            columns_used(*first.columns),
            self._env.schemas,
            self._causes,
            stage.plan.stop_on_bad_timestamp,
        )
        emit = self._tracked(scan, run)
        chain = compile_chain(reader.entry, run.steps, run.exit, self._env.functions)

        def read(batch: Batch) -> None:
            records = reader.read(batch)
            for _ in range(0, len(batch), SLICE):
                emit(chain(islice(records, SLICE)))
            self._causes.release()

        self.read = read

    def _aggregate(self, step: nodes.Aggregate, run: _Run) -> None:
        window, state, functions = step.window, self._state, self._env.functions
        timing: Timing = "commit" if self._env.coalesce else "each"
        chain = compile_chain(result_entry(step), run.steps, run.exit, functions)
        final = window is not None and window.emit_final
        results = Results(chain, run.filtered, run.emit, "close" if final else timing)
        folding = Folding(step, functions, run.filtered)
        late = self.outbox.count_late
        operator: Groups | Sessions | TimeWindows
        if window is None:
            operator = Groups(folding, state.new_store(shape=folding.shape), results)
        elif window.kind == "SESSION":
            operator = Sessions(window, folding, state, results, late)
        else:
            store = state.new_store(shape=folding.shape)
            groups = Groups(folding, store, results)
            operator = TimeWindows(window, groups, Timeline(store), state.new_store(), late)
        self._add(operator)
        if window is None:
            self.channels[LEFT] = lambda records, _: operator(records)
        else:
            self._merge(lambda records, _: operator(records))

    def _join(self, join: nodes.Join, run: _Run) -> None:
        sides, state = Sides.of(join), self._state
        emit = self._joined(join, _Run(run.steps, run.exit, self._tracked(join, run)))
        if join.within:
            operator = StreamJoin(sides, join.within, state, emit)
            self._add(operator)
            self._merge(operator)
        elif nodes.is_table(join):
            self._merge(TableJoin(sides, state.new_store(), emit))
        else:
            self._merge(StreamTableJoin(sides, state.new_store(raw=True), emit))

    def _foreign_key_left(self, lookup: Stage, run: _Run) -> tuple[Exit, Emit]:
        join = lookup.head
        assert isinstance(join, nodes.ForeignKeyJoin)
        assert lookup.route is not None
        ask = Exchange(Route(lookup, LEFT), self._partition, self.outbox)
        self._add(ask)
        left = ForeignKeyLeft(join, self._state, ask, self._joined(join, run))
        self.channels[lookup.route.channel] = lambda answers, _: left.answer(answers)
        return Exit("lookup", len(join.foreign_key)), left.change

    def _lookup(self) -> None:
        assert self._stage.route is not None
        answers = Exchange(self._stage.route, self._partition, self.outbox)
        right = ForeignKeyRight(self._state, answers)
        self._add(answers)
        self._add(right)
        self.channels[LEFT] = right.request
        self.channels[RIGHT] = lambda records, _: right.change(records)

    def _joined(self, join: nodes.Join | nodes.ForeignKeyJoin, run: _Run) -> Emit:
        emit = self._chained(joined_entry(join), run)
        if self._env.coalesce and nodes.is_table(join):
            emit = Coalesce(emit)
            self._add(emit)
        return emit

    def _chained(self, entry: Entry, run: _Run) -> Emit:
        chain = compile_chain(entry, run.steps, run.exit, self._env.functions)
        return lambda records: run.emit(chain(records))

    def _tracked(self, head: nodes.Step, run: _Run) -> Emit:
        # A persistent query may be replaced by one that has a filter.
        wanted = run.filtered or isinstance(self._stage.plan.root, nodes.Sink)
        if wanted and run.exit.form == "sink" and nodes.is_table(head):
            return Presence(self._state.new_store(), run.filtered, run.emit)
        return run.emit

    def _merge(self, emit: Merged) -> None:
        self.merge = Merge(self._stage, self._state.new_store(raw=True), emit)
        self._add(self.merge)

    def _add(self, operator: Operator) -> None:
        self.operators.insert(0, operator)
