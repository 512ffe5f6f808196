"""Cuts a logical plan into stages, between which records change partition.

Every aggregate and join starts a stage, and its inputs are sent there by a hash of their decoded
key. A table's rows are sent that way before anything is stored about them. So nothing depends on
how an outside topic is partitioned, or on its keeping the same number of partitions.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count, islice

from tailrace.plan.logical import nodes
from tailrace.plan.logical.pruning import prune
from tailrace.plan.logical.shapes import width
from tailrace.plan.physical import stages
from tailrace.plan.physical.stages import (
    FIRST_ANSWERS,
    LEFT,
    PARTIALS,
    RIGHT,
    AsOf,
    Exit,
    PhysicalPlan,
    Route,
)


def plan_physical(
    plan: nodes.Plan,
    retimed: Collection[str] = (),
    idle_timeout_ms: int | None = None,
    *,
    in_one_thread: bool = False,
) -> PhysicalPlan:
    """`retimed` names the sources whose message times do not tell when they were written."""
    root = prune(plan.root)
    return PhysicalPlan(
        root=root,
        stages=_Planner(root, retimed, in_one_thread).stages(),
        stop_on_bad_timestamp=plan.stop_on_bad_timestamp,
        idle_timeout_ms=idle_timeout_ms,
    )


@dataclass
class _Draft:
    """A stage whose last operators are still to come."""

    index: int
    kind: str
    partitions: int
    head: nodes.Step
    """The step whose rows the next chain takes."""
    upstream: tuple[int, ...]
    operators: list[stages.Operator] = field(default_factory=list)
    chained: list[nodes.Step] = field(default_factory=list)
    """The stateless steps since `head`."""
    may_move_keys: bool = False
    """Whether the row of one key may come from one task, and later from another."""
    store_numbers: "count[int]" = field(default_factory=lambda: count(1))

    def stores(self, how_many: int) -> tuple[int, ...]:
        return tuple(islice(self.store_numbers, how_many))

    @property
    def reads_table(self) -> bool:
        return not self.upstream and nodes.is_stored_table(self.head)


class _Planner:
    def __init__(
        self, root: nodes.Sink | nodes.Output, retimed: Collection[str], in_one_thread: bool
    ) -> None:
        self._in_one_thread = in_one_thread
        self._root = root
        self._retimed = retimed
        steps = nodes.bottom_up(root)
        self._places = {id(step): place for place, step in enumerate(steps)}
        self._matched_by_write_time = {
            id(scan)
            for step in steps
            if isinstance(step, nodes.Join) and self._as_of(step) == "write"
            for scan in nodes.scans(step.left)
        }
        self._drafts: list[_Draft] = []

    def stages(self) -> tuple[stages.Stage, ...]:
        self._write(self._draft_of(self._root.input))
        return tuple(
            stages.Stage(f"{d.index}-{d.kind}", d.partitions, tuple(d.operators), d.upstream)
            for d in self._drafts
        )

    def _draft_of(self, step: nodes.Step) -> _Draft:
        match step:
            case nodes.Scan():
                return self._read(step)
            case nodes.Aggregate():
                return self._aggregate(step)
            case nodes.Join():
                return self._join(step)
            case nodes.ForeignKeyJoin():
                return self._foreign_key_join(step)
            case nodes.HashJoin():
                return self._hash_join(step)
            case nodes.Union():
                return self._union(step)
            case nodes.TopN():
                return self._top_n(step)
            case nodes.Over():
                return self._over(step)
            case nodes.Identify():
                draft = self._draft_of(step.input)
                self._end_chain(draft, Exit("sink"))
                draft.operators.append(stages.Identify(draft.stores(1), self._place(step)))
                draft.head = step
                return draft
            case _:
                draft = self._draft_of(step.input)
                draft.chained.append(step)
                return draft

    def _read(self, scan: nodes.Scan) -> _Draft:
        source = scan.source
        partitions = 1 if self._in_one_thread else source.partitions
        draft = self._new("source", scan, partitions=partitions)
        wanted = source.kind == "TABLE" or id(scan) in self._matched_by_write_time
        draft.operators.append(stages.Read(self._place(scan), wanted and bool(source.timestamp)))
        return draft

    def _aggregate(self, step: nodes.Aggregate) -> _Draft:
        feeder, place = self._draft_of(step.input), self._place(step)
        if nodes.is_table(step.input):
            # Each task takes back what it added, so it does not matter if a key has moved on.
            feeder.may_move_keys = False
            feeder = self._by_key(feeder, Exit("lookup", len(step.key), keeps_null_keys=True))
            feeder.operators.append(stages.Regroup(feeder.stores(1)))
        else:
            self._end_chain(feeder, Exit("group", len(step.key), keeps_null_keys=True))
        draft = self._new("aggregate", step, feeder)
        if step.total:
            draft.partitions = 1
        if step.window:
            self._merge(draft, feeder)
        else:
            if step.is_combinable:
                feeder.operators.append(stages.Combine(place, Route(draft.index, PARTIALS)))
            self._send(draft, feeder)
        is_session = step.window is not None and step.window.kind == "SESSION"
        draft.operators.append(stages.Aggregate(draft.stores(4 if is_session else 2), place))
        return draft

    def _hash_join(self, join: nodes.HashJoin) -> _Draft:
        exit, place = Exit("lookup", len(join.left_key)), self._place(join)
        feeders = [self._by_key(self._draft_of(side), exit) for side in nodes.inputs(join)]
        for channel, feeder in enumerate(feeders):
            feeder.operators.append(stages.Spread(feeder.stores(1), place, channel))
        draft = self._new("join", join, *feeders)
        self._send(draft, *feeders)
        draft.operators.append(stages.HashJoin(draft.stores(4), place))
        draft.may_move_keys = draft.partitions > 1
        return draft

    def _union(self, union: nodes.Union) -> _Draft:
        feeders = [self._by_key(self._draft_of(each), Exit("packed")) for each in union.branches]
        draft = self._new("union", union, *feeders)
        (self._send if nodes.is_table(union) else self._merge)(draft, *feeders)
        draft.operators.append(stages.Union(self._place(union)))
        return draft

    def _top_n(self, step: nodes.TopN) -> _Draft:
        of_table, place = nodes.is_table(step.input), self._place(step)
        exit = Exit("lookup" if of_table else "group", len(step.partition), keeps_null_keys=True)
        feeder = self._by_key(self._draft_of(step.input), exit)
        if of_table:
            feeder.operators.append(stages.Spread(feeder.stores(1), place, LEFT))
        else:
            feeder.operators.append(stages.Contenders(place))
        draft = self._new("top", step, feeder)
        self._send(draft, feeder)
        draft.operators.append(stages.TopN(draft.stores(2), place))
        draft.may_move_keys = of_table and bool(step.partition) and draft.partitions > 1
        return draft

    def _over(self, step: nodes.Over) -> _Draft:
        feeder = self._draft_of(step.input)
        self._end_chain(feeder, Exit("group", len(step.partition), keeps_null_keys=True))
        draft = self._new("over", step, feeder)
        self._merge(draft, feeder)
        draft.operators.append(stages.Over(draft.stores(3), self._place(step)))
        return draft

    def _join(self, join: nodes.Join) -> _Draft:
        feeders = [
            self._in_order(self._draft_of(side), Exit("keyed", keeps_null_keys=is_outer))
            for side, is_outer in zip(nodes.inputs(join), join.outer, strict=True)
        ]
        draft, place = self._new("join", join, *feeders), self._place(join)
        self._merge(draft, *feeders)
        if join.within:
            draft.operators.append(stages.StreamStreamJoin(draft.stores(5), place))
        elif as_of := self._as_of(join):
            draft.operators.append(stages.StreamTableJoin(draft.stores(3), place, as_of))
        else:
            draft.operators += [
                stages.LatestByKey(draft.stores(2), channel)
                for channel, feeder in enumerate(feeders)
                if feeder.reads_table
            ]
            draft.operators.append(stages.TableTableJoin(draft.stores(1), place))
        return draft

    def _as_of(self, join: nodes.Join) -> AsOf | None:
        """None unless it joins a stream with a table."""
        if join.within or nodes.is_table(join):
            return None
        tables = [scan.source for scan in nodes.scans(join.right)]
        if any(table.timestamp for table in tables):
            return "event"
        streams = [scan.source for scan in nodes.scans(join.left) if not nodes.is_table(scan)]
        if any(stream.name in self._retimed for stream in streams):
            # The events' times can be compared only with those of other events.
            return "event" if any(table.name in self._retimed for table in tables) else "now"
        return "write"

    def _foreign_key_join(self, join: nodes.ForeignKeyJoin) -> _Draft:
        left = self._by_key(self._draft_of(join.left), Exit("lookup", len(join.foreign_key)))
        if not left.upstream:
            # The answers need an inbox to come back to.
            left = self._keyed_stage(left)
        right = self._in_order(self._draft_of(join.right), Exit("keyed"))
        lookup = self._new("lookup", join, left, right)
        right.operators.append(stages.Send(Route(lookup.index, RIGHT)))
        if right.reads_table:
            lookup.operators.append(stages.LatestByKey(lookup.stores(2), RIGHT))
        answers = max(FIRST_ANSWERS, len(left.upstream))
        answers += sum(isinstance(each, stages.ForeignKeyLeft) for each in left.operators)
        is_computed = not nodes.is_stored_table(join.right)
        lookup.operators.append(
            stages.ForeignKeyRight(lookup.stores(3), Route(left.index, answers), is_computed)
        )
        requests = Route(lookup.index, LEFT)
        left.operators.append(
            stages.ForeignKeyLeft(left.stores(2), self._place(join), requests, answers)
        )
        left.head = join
        return left

    def _write(self, draft: _Draft) -> None:
        filtered = any(isinstance(step, nodes.Filter) for step in draft.chained)
        # A persistent query may be replaced by one that has a filter.
        tracked = filtered or isinstance(self._root, nodes.Sink)
        tracked &= isinstance(draft.head, nodes.Scan | nodes.Join) and nodes.is_table(draft.head)
        if draft.reads_table or draft.may_move_keys:
            draft = self._by_key(draft, Exit("packed"))
            draft.operators.append(stages.Unpack(width(self._root.input)))
        else:
            self._end_chain(draft, Exit("sink"))
        if tracked:
            draft.operators.append(stages.Presence(draft.stores(1), filtered))
        retracts = isinstance(self._root, nodes.Output) and self._root.retracts
        draft.operators.append(stages.Retract(draft.stores(1)) if retracts else stages.Write())

    def _by_key(self, draft: _Draft, exit: Exit) -> _Draft:
        """Ends a table's chain, and returns a stage in which each of its keys has one task."""
        if not draft.reads_table:
            return self._in_order(draft, exit)
        self._end_chain(draft, exit)
        keyed = self._keyed_stage(draft)
        keyed.operators.append(stages.LatestByKey(keyed.stores(2), LEFT))
        return keyed

    def _in_order(self, draft: _Draft, exit: Exit) -> _Draft:
        """Ends a chain, and returns a stage in which no key's changes can overtake each other."""
        self._end_chain(draft, exit)
        if not draft.may_move_keys:
            return draft
        keyed = self._keyed_stage(draft)
        keyed.operators.append(stages.Converge(keyed.stores(1)))
        return keyed

    def _keyed_stage(self, feeder: _Draft) -> _Draft:
        keyed = self._new("table", feeder.head, feeder)
        self._send(keyed, feeder)
        return keyed

    def _send(self, draft: _Draft, *feeders: _Draft) -> None:
        for channel, feeder in enumerate(feeders):
            feeder.operators.append(stages.Send(Route(draft.index, channel)))

    def _end_chain(self, draft: _Draft, exit: Exit) -> None:
        steps, draft.chained = tuple(map(self._place, draft.chained)), []
        draft.operators.append(stages.Chain(self._place(draft.head), steps, exit))

    def _merge(self, draft: _Draft, *feeders: _Draft) -> None:
        for channel, feeder in enumerate(feeders):
            route, of_table = Route(draft.index, channel), nodes.is_table(feeder.head)
            feeder.operators.append(stages.TimedSend(feeder.stores(1), route, of_table))
        draft.operators.append(stages.Merge(draft.stores(1)))

    def _new(self, kind: str, head: nodes.Step, *feeders: _Draft, partitions: int = 1) -> _Draft:
        partitions = max((feeder.partitions for feeder in feeders), default=partitions)
        upstream = tuple(feeder.index for feeder in feeders)
        self._drafts.append(_Draft(len(self._drafts), kind, partitions, head, upstream))
        return self._drafts[-1]

    def _place(self, step: nodes.Step) -> int:
        return self._places[id(step)]
