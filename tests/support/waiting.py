"""Waits for a condition, so that no test depends on how fast the machine is."""

import threading
import time
from contextlib import contextmanager

DEADLINE = 60


def eventually(check, timeout=DEADLINE, pauses=(0.01, 0.25)):
    """Calls `check` until it returns something true, and returns that.

    A failed `assert` in `check` means "not yet"; the last one is raised when time runs out.
    `pauses` are the first and the longest.
    """
    deadline = time.monotonic() + timeout
    pause, longest = pauses
    while True:
        late = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except AssertionError:
            if late:
                raise
        else:
            assert not late, f"still {result!r} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.5, longest)


def eventually_equal(read, expected, timeout=DEADLINE):
    """Calls `read` until it returns `expected`, and shows the difference if it never does."""

    def matches():
        assert read() == expected
        return True

    eventually(matches, timeout)


@contextmanager
def repeating(action, seconds):
    """Calls `action` again and again in a thread, with a pause between, until the block ends."""
    over = threading.Event()

    def repeat():
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
