from threading import Event

from tailrace.errors import Unavailable
from tailrace.monitoring.recent import Recent
from tests.support.waiting import eventually_equal


def test_a_reading_that_hangs_holds_up_no_caller_and_is_not_repeated():
    release, calls = Event(), []

    def read():
        calls.append(1)
        release.wait()
        return "fresh"

    recent = Recent(read, "unknown")
    assert [recent.get(0.01) for _ in range(3)] == ["unknown"] * 3
    eventually_equal(lambda: calls, [1])
    release.set()
    eventually_equal(recent.get, "fresh")


def test_a_failed_reading_does_not_leave_the_old_value():
    values = ["fresh"]

    def read():
        if not values:
            raise Unavailable("the brokers are down")
        return values[0]

    recent = Recent(read, "unknown")
    eventually_equal(recent.get, "fresh")
    values.clear()
    eventually_equal(recent.get, "unknown")
