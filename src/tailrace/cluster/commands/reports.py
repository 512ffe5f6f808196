"""How each ClickHouse command went on each node, in a topic beside the command log."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.stored import pack, unpack
from tailrace.log import Follower, Log, Partition, Producer, Record
from tailrace.log.interface import KEEP_FOREVER
from tailrace.warehouse.names import decode

QUEUE_COLUMNS = {
    "entry": "UInt64",
    "shard_num": "UInt32",
    "replica": "String",
    "query": "String",
    "status": "String",
    "exception_text": "String",
    "query_finish_time": "DateTime64(3)",
}

_MAX_SHOWN = 1000


class Report(Struct, frozen=True):
    command: int
    node: NodeName
    error: str
    """Empty if it worked."""
    topics: tuple[str, ...]
    """Of the replicated tables that it changed, or would have."""
    time_ms: int
    is_origin: bool
    """Whether it was submitted on that node."""


def verdict(reports: Iterable[Report]) -> str | None:
    """The error for which all nodes skip a command. Empty if they run it, None if undecided.

    A failure on another node than the origin may be that node's own, so it decides nothing.
    """
    return next((each.error for each in reports if each.is_origin or not each.error), None)


class _Clients(NamedTuple):
    follower: Follower
    producer: Producer


class Reports:
    """Thread-safe. The topic is made when it is first needed, and read only on request."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log = log
        self._partition = Partition(topic, 0)
        self._lock = threading.Lock()
        self._clients: _Clients | None = None
        self._known: defaultdict[int, list[Report]] = defaultdict(list)
        self._texts: dict[int, str] = {}
        self._first_offsets: dict[int, int] = {}

    def remember_text(self, command: int, text: bytes) -> None:
        self._texts[command] = decode(text[:_MAX_SHOWN])

    def post(self, report: Report) -> None:
        with self._lock:
            producer = self._connect().producer
            producer.send(self._partition.topic, [pack(report)], partition=0)
            producer.flush()

    def seen(self, command: int) -> list[Report]:
        """Those that have been read so far, in the order in which they were made."""
        return list(self._known.get(command, ()))

    def of(self, command: int) -> list[Report]:
        self._catch_up()
        return self.seen(command)

    def all(self) -> list[Report]:
        """Each node's latest of each command."""
        self._catch_up()
        reports = [report for each in list(self._known.values()) for report in each]
        return list({(report.command, report.node): report for report in reports}.values())

    def queue(self) -> Iterator[Sequence[object]]:
        """The rows of `system.distributed_ddl_queue`."""
        for report in self.all():
            refused = verdict(self.seen(report.command))
            status = "Finished" if not report.error else "Refused" if refused else "Failed"
            when = datetime.fromtimestamp(report.time_ms / 1000, UTC)
            text = self._texts.get(report.command, "")
            yield report.command, *report.node, text, status, report.error, when

    def purge(self, through: int) -> None:
        """Deletes those of the commands up to a number, as far as no later one's lies between."""
        self._catch_up()
        with self._lock:
            later = [offset for number, offset in self._first_offsets.items() if number > through]
            read = self._connect().follower.positions[self._partition]
            self._log.purge({self._partition: min(later, default=read)})

    def forget(self, through: int) -> None:
        """Frees the memory of commands that have left the log."""
        for by_number in (self._known, self._texts, self._first_offsets):
            for number in [number for number in list(by_number) if number <= through]:
                by_number.pop(number, None)

    def close(self) -> None:
        if self._clients:
            self._clients.follower.close()
            self._clients.producer.close()

    def _connect(self) -> _Clients:
        if not self._clients:
            topic = self._log.create_topic(self._partition.topic, 1, config=KEEP_FOREVER)
            follower = Follower(self._log, self._log.starts([self._partition]), [topic])
            self._clients = _Clients(follower, self._log.producer())
        return self._clients

    def _catch_up(self) -> None:
        with self._lock:
            follower = self._connect().follower
            for batch in follower.read_to(self._log.ends([self._partition])):
                follower.apply(batch, self._take)

    def _take(self, record: Record) -> None:
        report: Report = unpack(record.value, Report, f"a record in {record.topic}")
        self._known[report.command].append(report)
        self._first_offsets.setdefault(report.command, record.offset)
