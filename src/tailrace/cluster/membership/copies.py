"""Copies of the znodes that must outlive ZooKeeper's data, in a compacted topic."""

import threading
from contextlib import closing

from tailrace.cluster.stored import digest
from tailrace.log import Follower, Log, Partition, Producer

_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}


class ZnodeCopies:
    """Thread-safe. `identity` is the command topic's, as for `ZooKeeper`.

    The topic is made when it is first needed, and read only on request.
    """

    def __init__(self, log: Log, topic: str, identity: str) -> None:
        self._log = log
        self._partition = Partition(topic, 0)
        self._identity = identity
        self._lock = threading.Lock()
        self._producer: Producer | None = None
        self._read = 0
        self._known: dict[bytes | None, bytes | None] = {}

    def get(self, path: str) -> bytes | None:
        """What any node had last put there before the call."""
        with self._lock:
            self._connect()
            ends = self._log.ends([self._partition])
            if self._read < ends[self._partition]:
                with closing(Follower(self._log, {self._partition: self._read})) as follower:
                    for batch in follower.read_to(ends):
                        self._known.update(zip(batch.keys(), batch.values(), strict=True))
                    self._read = follower.positions[self._partition]
            return self._known.get(self._key(path))

    def put(self, path: str, data: bytes) -> None:
        with self._lock:
            producer = self._connect()
            producer.send(self._partition.topic, [data], [self._key(path)], partition=0)
            producer.flush()

    def close(self) -> None:
        if self._producer:
            self._producer.close()

    def _connect(self) -> Producer:
        if not self._producer:
            self._log.create_topic(self._partition.topic, 1, config=_CONFIG)
            self._producer = self._log.producer()
        return self._producer

    def _key(self, path: str) -> bytes:
        return digest(self._identity, path).encode()
