"""Gives each query of version 1 a physical plan, and stores that in the command log.

The old commands stay in their topic, so they are converted whenever they are read. The plan that
counts is the one in the later command, which is written once.
"""

import logging
import time
from contextlib import closing
from typing import Any

import msgspec

from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.membership.members import Members
from tailrace.config import Config
from tailrace.errors import ConfigError
from tailrace.log import Log, Topic, partitions_of
from tailrace.migrations.v1.result_types import with_old_types
from tailrace.migrations.v1.state import old_names
from tailrace.migrations.v1.topics import has_old_topics, move_state, remove_old_folders
from tailrace.plan.catalog import Catalog
from tailrace.plan.changes import Change, PutQuery, Query, decode_change
from tailrace.plan.logical.nodes import Plan
from tailrace.plan.physical.planner import plan_physical

logger = logging.getLogger(__name__)


class _Versioned(msgspec.Struct):
    version: int


class _Command(msgspec.Struct):
    type: str
    id: str = ""
    change: msgspec.Raw = msgspec.Raw()


def _is_old(change: bytes) -> bool:
    return msgspec.json.decode(change, type=_Versioned).version == 1


def read_change(data: bytes, catalog: Catalog) -> Change:
    """A stored change of any known version. `catalog` is the one that it was planned against."""
    if not _is_old(data):
        return decode_change(data)
    fields: dict[str, Any] = msgspec.json.decode(data)
    for edit in fields["edits"]:
        if edit["type"] == "put_query":
            plan = msgspec.convert(with_old_types(edit["query"]["plan"]), Plan)
            edit["query"]["plan"] = plan
            edit["query"]["physical"] = plan_physical(plan, catalog.retimed())
    return decode_change(msgspec.json.encode(fields | {"version": 2}))


class _History:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self._old: dict[str, str] = {}
        """The queries whose last command is of version 1, with that command's id."""

    def apply(self, _: int, data: bytes) -> None:
        command = msgspec.json.decode(data, type=_Command)
        if command.type != "streaming":
            return
        change = read_change(bytes(command.change), self.catalog)
        self.catalog = self.catalog.apply(change)
        for edit in change.edits:
            if isinstance(edit, PutQuery):
                self._old.pop(edit.query.id, None)
                if _is_old(bytes(command.change)):
                    self._old[edit.query.id] = command.id

    @property
    def old_queries(self) -> list[Query]:
        return [query for query in self.catalog.queries.values() if query.id in self._old]

    def next_command(self) -> bytes | None:
        """One that stores the physical plan of a query that has none yet."""
        for query in self.catalog.queries.values():
            if command_id := self._old.get(query.id):
                edits = (PutQuery(query),)
                change = Change(statement="", edits=edits, sequence=self.catalog.sequence)
                return msgspec.json.encode(
                    {"type": "streaming", "id": command_id, "change": change}
                )
        return None


def upgrade_queries(config: Config, log: Log, commands: Topic, members: Members) -> None:
    """Safe to repeat after a crash, and while other nodes do the same."""
    _wait_for_old_nodes(config, members)
    if not any(log.ends(partitions_of(commands)).values()):
        return
    history = _History()
    with closing(CommandLog(log, commands, history.apply, lambda: None)) as command_log:
        command_log.catch_up()
        # A query with no state has no old topics to show that its offsets are still to be moved.
        for query in history.old_queries:
            if not old_names(query.physical):
                move_state(config, log, query)
        while history.next_command():
            command_log.submit(history.next_command)
    topics = {topic.name: topic for topic in log.topics()}
    for query in history.catalog.queries.values():
        if has_old_topics(config, query, topics):
            logger.info("upgrading the state of %s", query.id)
            move_state(config, log, query)
        remove_old_folders(config, query)


def _wait_for_old_nodes(config: Config, members: Members) -> None:
    """One that was killed takes a session's timeout to count as stopped."""
    deadline = time.monotonic() + 2 * config.cluster.session_timeout_ms / 1000
    while old := [m.node for m in members.known() if m.alive and m.presence.formats == 1]:
        if time.monotonic() > deadline:
            raise ConfigError(
                f"{old[0]} runs an earlier release, which cannot share a cluster with this one",
                hint="stop every node, and then start them with this release",
            )
        time.sleep(0.2)
