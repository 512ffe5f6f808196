"""When a query commits."""

from types import SimpleNamespace

import pytest

from tailrace.runtime.tasks import pace as module


class Loop:
    """Drives a `Pace` as a session does, on a clock of its own."""

    def __init__(self, backlog_interval=2.0):
        self.now = 1000.0
        self.backlog_interval = backlog_interval

    def gaps(self, *, records, commit_cost=0.1):
        """The seconds of work before each commit. A commit costs a multiple of them."""
        pace, gaps, steps = module.Pace(0.1, self.backlog_interval, has_hops=False), [], 0
        while len(gaps) < 6:
            pace.polled(min(records, pace.records))
            self.now, steps = self.now + 0.01, steps + 1
            pace.fed(min(records, pace.records), 0.01)
            if pace.commit_is_due():
                pace.committing()
                self.now += commit_cost * steps * 0.01
                pace.committed(self.now)
                gaps.append(steps * 0.01)
                steps = 0
        return gaps


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: loop.now))
    return loop


def about(seconds):
    return pytest.approx(seconds, abs=0.02)


def test_a_query_that_keeps_up_commits_at_its_interval(loop):
    assert loop.gaps(records=10)[3:] == about([0.1] * 3)


def test_a_backlog_stretches_the_interval(loop):
    assert loop.gaps(records=10**6)[3:] == about([2.0] * 3)


def test_the_stretching_can_be_switched_off(loop):
    loop.backlog_interval = 0
    assert loop.gaps(records=10**6)[3:] == about([0.1] * 3)


def test_costly_commits_are_kept_short_enough_for_their_transaction(loop):
    assert loop.gaps(records=10**6, commit_cost=5)[3:] == about([0.4] * 3)
