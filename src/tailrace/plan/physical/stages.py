"""Cuts a plan into stages: the parts of a query between which records change partition.

Every aggregate and join starts a stage, and its inputs are sent there by a hash of their decoded
key. So nothing is assumed about how an outside topic is partitioned. A foreign-key join leaves its
left side in place, and adds a stage that holds the right side.
"""

from dataclasses import dataclass, field

from tailrace.errors import UnknownVersion
from tailrace.plan.logical import nodes
from tailrace.plan.logical.pruning import prune
from tailrace.schema import Source

LEFT, RIGHT, FIRST_ANSWERS = 0, 1, 2
"""The channels of an inbox. Each foreign-key join in a stage has its own for answers."""

Head = nodes.Scan | nodes.Aggregate | nodes.Join | nodes.ForeignKeyJoin


@dataclass(frozen=True)
class Route:
    """One channel of a stage's inbox."""

    stage: "Stage"
    channel: int


@dataclass(eq=False, repr=False)
class Stage:
    plan: nodes.Plan
    name: str
    """It depends only on the sources, aggregates and joins, never on filters or projections."""
    partitions: int
    head: Head
    """Where its records come from. A foreign-key join here stands for the join's right side."""
    scan_number: int = 0
    """Which of the plan's scans `head` is, if it is one."""
    upstream: tuple["Stage", ...] = ()
    """The stages that feed `head`, by channel."""
    steps: list[nodes.Step] = field(default_factory=list)
    """What follows `head`, in order."""
    lookups: list["Stage"] = field(default_factory=list)
    """The right side of each foreign-key join among `steps`."""
    route: Route | None = None
    """Where its records go, or None in the last stage."""

    def __repr__(self) -> str:
        return f"Stage({self.name})"

    @property
    def source(self) -> Source | None:
        """The outside topic that it reads."""
        return self.head.source if isinstance(self.head, nodes.Scan) else None

    @property
    def has_inbox(self) -> bool:
        """Whether it reads an internal topic."""
        return bool(self.upstream or self.lookups)

    @property
    def writes_sink(self) -> bool:
        return self.route is None

    @property
    def merges(self) -> bool:
        """Whether its result depends on the order of its inputs, so that it sorts them by time."""
        if isinstance(self.head, nodes.Aggregate):
            return self.head.window is not None
        return isinstance(self.head, nodes.Join)

    @property
    def stateful(self) -> bool:
        target = self.route.stage if self.route else None
        if self.has_inbox or (target and target.merges):
            return True
        to_lookup = target and isinstance(target.head, nodes.ForeignKeyJoin)
        return nodes.is_table(self.head) and not to_lookup


def cut(plan: nodes.Plan, *, partitions: int | None = None) -> list[Stage]:
    """The stages, upstream first. `partitions` stands in for every source's own count."""
    if plan.version != nodes.PLAN_VERSION:
        raise UnknownVersion("a query's plan", plan.version, nodes.PLAN_VERSION)
    cutter = _Cutter(plan, partitions)
    cutter.stage_of(prune(plan.root).input)
    return cutter.stages


class _Cutter:
    def __init__(self, plan: nodes.Plan, partitions: int | None) -> None:
        self.stages: list[Stage] = []
        self._plan = plan
        self._partitions = partitions

    def stage_of(self, step: nodes.Step) -> Stage:
        match step:
            case nodes.Scan(source):
                stage = self._new("source", step, self._partitions or source.partitions)
                stage.scan_number = sum(other.source is not None for other in self.stages) - 1
            case nodes.Aggregate():
                stage = self._fed("aggregate", step, self.stage_of(step.input))
            case nodes.Join():
                stage = self._fed("join", step, self.stage_of(step.left), self.stage_of(step.right))
            case nodes.ForeignKeyJoin():
                stage = self.stage_of(step.left)
                lookup = self._fed("lookup", step, stage, self.stage_of(step.right))
                # The left stage goes on, and gets its route from a later step.
                stage.route = None
                lookup.route = Route(stage, FIRST_ANSWERS + len(stage.lookups))
                stage.lookups.append(lookup)
                stage.steps.append(step)
            case _:
                stage = self.stage_of(step.input)
                stage.steps.append(step)
        return stage

    def _fed(self, kind: str, head: Head, *upstream: Stage) -> Stage:
        stage = self._new(kind, head, max(feeder.partitions for feeder in upstream))
        stage.upstream = upstream
        for channel, feeder in enumerate(upstream):
            feeder.route = Route(stage, channel)
        return stage

    def _new(self, kind: str, head: Head, partitions: int) -> Stage:
        self.stages.append(Stage(self._plan, f"{kind}-{len(self.stages)}", partitions, head))
        return self.stages[-1]
