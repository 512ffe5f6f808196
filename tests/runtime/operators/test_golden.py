import pytest

from tailrace.runtime.replay import replay
from tailrace.runtime.state import MemoryDisk
from tests.support.plans import Local, final_table
from tests.support.scenarios import SCENARIOS
from tests.support.simulation import Simulation

every_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.name)


class LoggedDisk(MemoryDisk):
    def __init__(self, changelog=()):
        super().__init__()
        self.changelog = []
        for changes in changelog:
            self.write(*changes)

    def write(self, keys, values):
        self.changelog.append((keys, values))
        super().write(keys, values)


class Disks(dict):
    def setdefault(self, stage, _):
        return super().setdefault(stage, LoggedDisk())

    def restored(self):
        return Disks({stage: LoggedDisk(disk.changelog) for stage, disk in self.items()})


@every_scenario
def test_one_record_at_a_time(scenario):
    planned = scenario.planned()
    outputs = replay(planned.plan, planned.environment(), planned.records(scenario.inputs))
    assert [c for out in outputs for c in planned.changes(out.records("out"))] == scenario.outputs


@every_scenario
def test_many_records_at_a_time(scenario):
    planned = scenario.planned()
    local = Local(planned)
    changes = local.changes(planned.records(scenario.inputs)) + local.changes(quiet=True)
    assert scenario.outcome(changes) == scenario.outcome(scenario.outputs)


@every_scenario
def test_restarting_from_the_changelog_after_each_record(scenario):
    planned, disks = scenario.planned(), Disks()
    steady, expected, changes = Local(planned), [], []
    for record in planned.records(scenario.inputs):
        disks = disks.restored()
        expected += steady.changes([record])
        changes += Local(planned, disks).changes([record])
    assert changes == expected


@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if s.query.startswith("TABLE")], ids=lambda each: each.name
)
def test_coalescing_gives_the_same_table(scenario):
    planned = scenario.planned()
    changes = Local(planned, coalesce=True).changes(planned.records(scenario.inputs))
    assert final_table(changes) == final_table(scenario.outputs)


@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if s.spreads], ids=lambda each: each.name
)
@pytest.mark.parametrize("seed", range(3))
def test_several_partitions_with_crashes(scenario, seed):
    simulation = Simulation(scenario.planned(partitions=(3, 2)), seed)
    for each in scenario.inputs:
        simulation.send(*each)
    simulation.stumble(150)
    changes = simulation.settle(quiet=True)
    assert scenario.outcome(changes) == scenario.outcome(scenario.outputs)
