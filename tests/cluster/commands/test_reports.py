"""Which report decides whether the other nodes run a command."""

import pytest

from tailrace.cluster.commands.reports import Report, verdict
from tailrace.cluster.membership.members import NodeName


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({"origin": "exists", "other": "exists"}, "exists"),
        ({"other": "no such table"}, None),
        ({"other": "no such table", "origin": ""}, ""),
        ({"other": "", "origin": "too slow"}, ""),
    ],
)
def test_only_a_failure_at_the_origin_makes_later_nodes_pass_over_a_command(outcomes, expected):
    reports = [
        Report(1, NodeName(1, name), error, (), 0, is_origin=name == "origin")
        for name, error in outcomes.items()
    ]
    assert verdict(reports) == expected
