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
    RIGHT,
    AsOf,
    Exit,
    PhysicalPlan,
    Route,
)


def plan_physical(
    plan: nodes.Plan, retimed: Collection[str] = (), idle_timeout_ms: int | None = None
) -> PhysicalPlan:
    """`retimed` names the sources whose message times do not tell when they were written."""
    root = prune(plan.root)
    return PhysicalPlan(
        root=root,
        stages=_Planner(root, retimed).stages(),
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
    store_numbers: "count[int]" = field(default_factory=lambda: count(1))

    def stores(self, how_many: int) -> tuple[int, ...]:
        return tuple(islice(self.store_numbers, how_many))

    @property
    def reads_table(self) -> bool:
        return not self.upstream and nodes.is_table(self.head)


class _Planner:
    def __init__(self, root: nodes.Sink | nodes.Output, retimed: Collection[str]) -> None:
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
            case _:
                draft = self._draft_of(step.input)
                draft.chained.append(step)
                return draft

    def _read(self, scan: nodes.Scan) -> _Draft:
        source = scan.source
        draft = self._new("source", scan, partitions=source.partitions)
        wanted = source.kind == "TABLE" or id(scan) in self._matched_by_write_time
        draft.operators.append(stages.Read(self._place(scan), wanted and bool(source.timestamp)))
        return draft

    def _aggregate(self, step: nodes.Aggregate) -> _Draft:
        feeder = self._draft_of(step.input)
        if nodes.is_table(step.input):
            feeder = self._by_key(feeder, Exit("lookup", len(step.key)))
            feeder.operators.append(stages.Regroup(feeder.stores(1)))
        else:
            self._end_chain(feeder, Exit("group", len(step.key)))
        draft = self._new("aggregate", step, feeder)
        if step.window:
            self._merge(draft, feeder)
        else:
            feeder.operators.append(stages.Send(Route(draft.index, LEFT)))
        is_session = step.window is not None and step.window.kind == "SESSION"
        stores = draft.stores(3 if is_session else 1)
        draft.operators.append(stages.Aggregate(stores, self._place(step)))
        return draft

    def _join(self, join: nodes.Join) -> _Draft:
        feeders = self._draft_of(join.left), self._draft_of(join.right)
        for feeder, is_outer in zip(feeders, join.outer, strict=True):
            self._end_chain(feeder, Exit("keyed", keeps_null_keys=is_outer))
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
        right = self._draft_of(join.right)
        self._end_chain(right, Exit("keyed"))
        lookup = self._new("lookup", join, left, right)
        right.operators.append(stages.Send(Route(lookup.index, RIGHT)))
        if right.reads_table:
            lookup.operators.append(stages.LatestByKey(lookup.stores(2), RIGHT))
        answers = FIRST_ANSWERS + sum(isinstance(o, stages.ForeignKeyLeft) for o in left.operators)
        lookup.operators.append(
            stages.ForeignKeyRight(lookup.stores(3), Route(left.index, answers))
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
        if draft.reads_table:
            draft = self._by_key(draft, Exit("packed"))
            draft.operators.append(stages.Unpack(width(self._root.input)))
        else:
            self._end_chain(draft, Exit("sink"))
        if tracked:
            draft.operators.append(stages.Presence(draft.stores(1), filtered))
        draft.operators.append(stages.Write())

    def _by_key(self, draft: _Draft, exit: Exit) -> _Draft:
        """Ends a table's chain, and returns a stage in which each of its keys has one task."""
        self._end_chain(draft, exit)
        if not draft.reads_table:
            return draft
        keyed = self._new("table", draft.head, draft)
        draft.operators.append(stages.Send(Route(keyed.index, LEFT)))
        keyed.operators.append(stages.LatestByKey(keyed.stores(2), LEFT))
        return keyed

    def _end_chain(self, draft: _Draft, exit: Exit) -> None:
        steps, draft.chained = tuple(map(self._place, draft.chained)), []
        draft.operators.append(stages.Chain(self._place(draft.head), steps, exit))

    def _merge(self, draft: _Draft, *feeders: _Draft) -> None:
        for channel, feeder in enumerate(feeders):
            feeder.operators.append(stages.TimedSend(feeder.stores(1), Route(draft.index, channel)))
        draft.operators.append(stages.Merge(draft.stores(1)))

    def _new(self, kind: str, head: nodes.Step, *feeders: _Draft, partitions: int = 1) -> _Draft:
        partitions = max((feeder.partitions for feeder in feeders), default=partitions)
        upstream = tuple(feeder.index for feeder in feeders)
        self._drafts.append(_Draft(len(self._drafts), kind, partitions, head, upstream))
        return self._drafts[-1]

    def _place(self, step: nodes.Step) -> int:
        return self._places[id(step)]
