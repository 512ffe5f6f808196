"""A query's physical plan as the console draws it: its stages, and what each of them does."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from msgspec import Struct

from tailrace.plan.explain import step_texts
from tailrace.plan.logical import nodes
from tailrace.plan.physical import stages
from tailrace.plan.physical.stages import PhysicalPlan, Stage


class DrawnStage(Struct):
    id: str
    inputs: list[str]
    partitions: int
    stateful: bool
    steps: list[str]


def diagram(plan: PhysicalPlan) -> list[DrawnStage]:
    """Each stage comes after those that feed it."""
    texts = step_texts(plan.root)
    inputs = {place: list(stage.upstream) for place, stage in enumerate(plan.stages)}
    for place, stage in enumerate(plan.stages):
        for operator in stage.operators:
            if isinstance(operator, stages.ForeignKeyLeft):
                # Requests and answers form a loop. Only the answers lead on to the result.
                inputs[operator.requests.stage].remove(place)
                inputs[place].append(operator.requests.stage)
    ordered = ((place, plan.stages[place]) for place in TopologicalSorter(inputs).static_order())
    return [
        DrawnStage(
            stage.id,
            [plan.stages[feeder].id for feeder in inputs[place]],
            stage.partitions,
            stage.stateful,
            list(_steps(plan, stage, texts)),
        )
        for place, stage in ordered
    ]


def _steps(plan: PhysicalPlan, stage: Stage, texts: list[str]) -> Iterator[str]:
    """Projections are left out, since nearly every stage has some."""
    for operator in stage.operators:
        match operator:
            case stages.Read(place) if isinstance(scan := plan.steps[place], nodes.Scan):
                yield f"read {scan.source.name}"
            case stages.Chain(_, places):
                yield from (
                    texts[p] for p in places if not isinstance(plan.steps[p], nodes.Project)
                )
            case stages.Write() if isinstance(plan.root, nodes.Sink):
                yield f"write {plan.root.target.name}"
            case stages.LatestByKey() | stages.Converge():
                yield "keep each key's current row"
            case stages.ApplyChanges():
                yield "apply the database's changes"
            case stages.ForeignKeyRight():
                yield "answer the join's lookups"
            case stages.Combine():
                yield "add up each partition"
            case stages.Spread() | stages.Contenders():
                pass
            case _ if (place := getattr(operator, "step", -1)) >= 0:
                yield texts[place]
