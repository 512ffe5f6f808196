"""Follows an output topic until its writer has nothing more to do."""

import time
from typing import NamedTuple

from bench.broker import Topics
from bench.data import Message
from bench.figures import Unfinished
from bench.processes import Processes

_SAMPLE_SECONDS = 0.05
_QUIET_SECONDS = 2
_BUSY_SHARE = 0.3
# Flink never idles while it has a large state in memory, of which it keeps taking snapshots.
_SNAPSHOTS_SECONDS = 6
_PATIENCE_SECONDS = 120


class Sample(NamedTuple):
    time: float
    ends: list[int]
    cpu_seconds: float


def sample(topics: Topics, processes: Processes) -> Sample:
    ends = topics.ends("out")
    return Sample(time.monotonic(), ends, processes.cpu_seconds())


def settle(topics: Topics, processes: Processes, first: Sample, held_ms: int) -> list[Sample]:
    """Samples until the output has grown, has stopped growing, and the contender is idle.

    `held_ms` is how long an idle contender may hold a result back.
    """
    quiet = _QUIET_SECONDS + held_ms / 1000
    samples = [first]
    last_change = since = first
    while True:
        time.sleep(_SAMPLE_SECONDS)
        samples.append(now := sample(topics, processes))
        if now.ends != last_change.ends:
            last_change = since = now
        elif now.time - last_change.time > _PATIENCE_SECONDS:
            raise Unfinished(f"nothing was written for a long time:\n{processes.log[-4000:]}")
        elif now.time - since.time >= quiet:
            is_idle = now.cpu_seconds - since.cpu_seconds < _BUSY_SHARE * quiet
            is_idle |= now.time - last_change.time > _SNAPSHOTS_SECONDS
            if is_idle and last_change is not first:
                return samples
            since = now


def warm_up(
    topics: Topics, processes: Processes, messages: list[Message], held_ms: int = 0
) -> None:
    reveal = topics.stage(messages)
    processes.watch()
    first = sample(topics, processes)
    reveal()
    settle(topics, processes, first, held_ms)
    # Workers start with the first query, and may not have been there to watch.
    processes.watch()
