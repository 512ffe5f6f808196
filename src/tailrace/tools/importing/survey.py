"""Looks through a whole topic for the rare messages that a sample misses."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import msgspec

from tailrace.formats.registry.interface import FRAME_SIZE
from tailrace.log import Follower, Log, OffsetOutOfRange, partitions_of
from tailrace.sources.starts import source_topic
from tailrace.tools.importing.column_types import MAX_DEPTH, MAX_MEMBERS
from tailrace.tools.importing.layouts import parsed
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import Message

# Someone is waiting for the columns.
_MAX_SECONDS = 5.0
_MAX_BYTES = 4 << 20

Shape = dict[object, "Shape"]
"""By a value's type, and for an object by each field's name, what has been seen inside."""


def surveyed(log: Log, topic: str, sample: Sample, *, by_schema: bool) -> tuple[Sample, bool]:
    """The sample with an example of each field or schema that it lacks, and whether that is all."""
    is_new = _new_schemas() if by_schema else _new_shapes()
    for message in sample.messages:
        is_new(message.value or b"")
    partitions = partitions_of(source_topic(log, topic))
    starts, ends = log.starts(partitions), log.ends(partitions)
    found, size, deadline = list(sample.messages), 0, time.monotonic() + _MAX_SECONDS
    complete = False
    with closing(Follower(log, starts)) as follower, suppress(OffsetOutOfRange):
        for batch in follower.read_to(ends):
            if time.monotonic() > deadline or size > _MAX_BYTES:
                break
            for index, value in enumerate(batch.values()):
                if value and is_new(value):
                    found.append(Message.of(batch.record(index)))
                    size += len(value)
        else:
            complete = True
    found.sort(key=lambda message: (message.partition, message.offset))
    return Sample(found, sample.size), complete


def _new_schemas() -> Callable[[bytes], bool]:
    seen: set[bytes] = set()

    def is_new(value: bytes) -> bool:
        known = len(seen)
        if value[:1] == b"\0":
            seen.add(value[:FRAME_SIZE])
        return len(seen) > known

    return is_new


def _new_shapes() -> Callable[[bytes], bool]:
    seen: Shape = {}

    def is_new(value: bytes) -> bool:
        found = _documents(value[FRAME_SIZE:] if value[:1] == b"\0" else value)
        rows = (row for each in found for row in (each if type(each) is list else [each]))
        return sum(_learn(seen, row, 0) for row in rows if type(row) is dict) > 0

    return is_new


def _documents(value: bytes) -> list[Any]:
    try:
        return [msgspec.json.decode(value)]
    except (ValueError, RecursionError):
        return list(parsed(value))  # Ingestion reads more than strict JSON.


def _learn(shape: Shape, value: Any, depth: int) -> bool:
    kind = type(value)
    if new := kind not in shape:
        shape[kind] = {}
    if kind is dict and depth <= MAX_DEPTH:
        fields = shape[kind]
        for name, member in value.items():
            if name not in fields:
                # So many names are data, and make a Map, whose values share one type.
                name = None if depth and len(fields) > MAX_MEMBERS else name
                fields.setdefault(name, {})
            new |= _learn(fields[name], member, depth + 1)
    elif kind is list and depth <= MAX_DEPTH:
        for item in value:
            new |= _learn(shape[kind], item, depth + 1)
    return new
