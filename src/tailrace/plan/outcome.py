"""What the engine must do to carry out a statement that defines something."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.formats import Side
from tailrace.plan.changes import Change
from tailrace.schema import Source


class NewTopic(NamedTuple):
    name: str
    partitions: int
    replicas: int | None
    config: Mapping[str, str]


class NewSchema(NamedTuple):
    side: Side
    if_absent: bool


@dataclass(frozen=True)
class Outcome:
    """Create the topics, register the schemas, record the change, and then delete."""

    command_id: str
    message: str
    change: Change | None = None
    """None when IF EXISTS or IF NOT EXISTS left nothing to do."""
    warning: bool = False
    query_id: str | None = None
    topics: tuple[NewTopic, ...] = ()
    schemas: tuple[NewSchema, ...] = ()
    deleted: tuple[Source, ...] = ()
    """The sources whose topics and schemas are to go."""
