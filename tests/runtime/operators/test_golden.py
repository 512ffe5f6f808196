from collections import Counter

import pytest

from tailrace.runtime.local import LocalQuery
from tailrace.runtime.state import MemoryDisk
from tests.support.plans import final_table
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


def fed(planned, query, records):
    return planned.changes(query.feed(records).records("out"))


@every_scenario
def test_one_record_at_a_time(scenario):
    planned = scenario.planned()
    query = LocalQuery(planned.plan, planned.environment())
    batches = [fed(planned, query, [record]) for record in planned.records(scenario.inputs)]
    assert [change for batch in batches for change in batch] == scenario.outputs


@every_scenario
def test_many_records_at_a_time(scenario):
    planned = scenario.planned()
    query = LocalQuery(planned.plan, planned.environment())
    changes = fed(planned, query, planned.records(scenario.inputs))
    if scenario.exact:
        assert changes == scenario.outputs
    else:
        assert final_table(changes) == final_table(scenario.outputs)


@every_scenario
def test_restarting_from_the_changelog_after_each_record(scenario):
    planned, disks, changes = scenario.planned(), Disks(), []
    for record in planned.records(scenario.inputs):
        disks = disks.restored()
        changes += fed(planned, LocalQuery(planned.plan, planned.environment(), disks), [record])
    assert changes == scenario.outputs


@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if s.query.startswith("TABLE")], ids=lambda each: each.name
)
def test_coalescing_gives_the_same_table(scenario):
    planned = scenario.planned()
    query = LocalQuery(planned.plan, planned.environment(coalesce=True))
    changes = fed(planned, query, planned.records(scenario.inputs))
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
    changes = simulation.settle()
    if scenario.query.startswith("TABLE"):
        assert final_table(changes) == final_table(scenario.outputs)
    else:
        assert Counter(changes) == Counter(scenario.outputs)
