"""Runs ingestion on a data directory, and dies by SIGKILL at a named step of the protocol."""

import itertools
import os
import signal
import sys
import threading
from pathlib import Path

from tailrace.delivery.committing.single_node import Journal
from tailrace.warehouse.staging import landing
from tailrace.warehouse.staging.loading import Loader
from tailrace.warehouse.staging.stage import Stage
from tests.support.ingestion import Plant


def half_attach(part, connection):
    """What ClickHouse has done when it starts to load a part."""
    part.path.rename(part.path.with_name(f"attaching_{part.name}"))


def anything(*arguments):
    return True


def has_parts(journal, feed, before, after, parts, landed):
    return bool(parts)


def waiting(part, connection):
    return part.path.exists()


# The function to wrap, which of its calls count, the one to die in, and what that one does first.
STEPS = {
    "loaded": (Loader, "load", anything, 2, Loader.load),
    "staged": (Stage, "write", anything, 2, Stage.write),
    "half linked": (os, "link", anything, 25, os.link),
    "linked": (Journal, "commit", has_parts, 2, anything),
    "committed": (Journal, "commit", has_parts, 2, Journal.commit),
    "recovering": (landing, "attach", waiting, 2, landing.attach),
    "inside an attach": (landing, "attach", waiting, 7, half_attach),
    "between attaches": (landing, "attach", waiting, 7, landing.attach),
    "attached": (Stage, "clear", lambda stage: stage._written, 1, anything),
}


def arm(owner, name, counts, fatal, last_act):
    original, calls = getattr(owner, name), itertools.count(1)

    def wrapped(*arguments):
        if counts(*arguments) and next(calls) == fatal:
            last_act(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)

    setattr(owner, name, wrapped)


if __name__ == "__main__":
    arm(*STEPS[sys.argv[2]])
    with Plant(Path(sys.argv[1])):
        threading.Event().wait(240)
