"""Counts retention from the writing, in the Kafka topics that we make.

Brokers count it from the messages' own times, so they would delete the results of old events at
once. Such a topic therefore gets a `retention.ms` that no broker reaches: `BY_WRITING` plus the
retention that is wanted. Nodes note where the topic ends as time goes by, and purge up to the ends
that are older than that. Whoever sets another `retention.ms` hands the topic back to the brokers.
"""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing

import msgspec

from tailrace.errors import TailraceError
from tailrace.log.batch import Partition
from tailrace.log.follower import Follower
from tailrace.log.interface import Log, Topic, partitions_of
from tailrace.versioned import decode_versioned

BY_WRITING = 10**15
_BY_DEFAULT = BY_WRITING - 1
"""Stands for the brokers' default retention, counted from the writing."""
_DEFAULT_MS = 7 * 86_400_000
_VERSION = 1
_PASS_SECONDS = 60
_MARKS = 32
_CREATION_MS = 3_600_000
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(4 << 20), "segment.ms": "3600000"}

logger = logging.getLogger(__name__)


def wanted_retention(stored: int) -> int | None:
    """What a topic's own `retention.ms` stands for. None is the brokers' default."""
    if stored == _BY_DEFAULT:
        return None
    return stored - BY_WRITING if BY_WRITING <= stored < 2 * BY_WRITING else stored


class _Marks(msgspec.Struct, frozen=True):
    """Every mark is a fact, so it does not matter whose record wins when two nodes write."""

    registered_ms: int
    identity: str = ""
    marks: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """Times, each with where the partitions ended by then."""
    version: int = _VERSION


class Retention:
    """`marks_topic` is None for embedded topics, which count from the writing by themselves."""

    def __init__(self, log: Log, marks_topic: str | None, replicas: int | None = None) -> None:
        self._log = log
        self._marks_topic = marks_topic
        self._replicas = replicas
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="retention", daemon=True)
        if marks_topic:
            self._thread.start()

    def create_topic(
        self, name: str, partitions: int, replicas: int | None, config: Mapping[str, str]
    ) -> Topic:
        wanted = int(config["retention.ms"]) if "retention.ms" in config else None
        expires = "delete" in config.get("cleanup.policy", "delete")
        if self._marks_topic and expires and (wanted is None or 0 <= wanted < _BY_DEFAULT):
            self._log.create_topic(self._marks_topic, 1, replicas=self._replicas, config=_CONFIG)
            self._store({name: _Marks(_now_ms())})
            stored = _BY_DEFAULT if wanted is None else BY_WRITING + wanted
            config = {**config, "retention.ms": str(stored)}
        return self._log.create_topic(name, partitions, replicas=replicas, config=config)

    def keep_for_table(self, name: str) -> str | None:
        """Ends the default retention of a topic that we made. Of others, says what they delete."""
        settings = self._log.settings(name)
        if "delete" not in settings.get("cleanup.policy", "delete"):
            return None
        own = settings.get("retention.ms")
        if own == (str(_BY_DEFAULT) if self._marks_topic else None):
            self._log.configure(name, {"retention.ms": "-1"})
            return None
        if own is not None and 0 <= (kept := wanted_retention(int(own)) or 0) < _BY_DEFAULT:
            return f"records after {kept / 3_600_000:g} hours (retention.ms)"
        size = int(settings.get("retention.bytes", -1))
        return f"records past {size:,} bytes (retention.bytes)" if size >= 0 else None

    def purge(self, now_ms: int | None = None) -> None:
        """Notes the topics' ends, and deletes what was written too long before now."""
        if not self._marks_topic or not self._log.topic(self._marks_topic):
            return
        # That topic has no retention of its own, so it shows the brokers' default.
        default = int(self._log.settings(self._marks_topic).get("retention.ms", _DEFAULT_MS))
        changed = {}
        for name, known in self._stored(self._marks_topic).items():
            try:
                if (marks := self._purge(name, known, default, now_ms)) != known:
                    changed[name] = marks
            except TailraceError as error:
                logger.warning("cannot apply the retention of %s: %s", name, error)
        if changed:
            self._store(changed)

    def _purge(self, name: str, known: _Marks, default: int, now: int | None) -> _Marks | None:
        if (topic := self._log.topic(name)) is None:
            return known if _now_ms() - known.registered_ms < _CREATION_MS else None
        stored = int(self._log.settings(name).get("retention.ms", -1))
        wanted = wanted_retention(stored)
        if wanted == stored or (retention := default if wanted is None else wanted) < 0:
            return known
        partitions = partitions_of(topic)
        ends = tuple(map(self._log.ends(partitions).__getitem__, partitions))
        now = now or _now_ms()
        marks = list(known.marks) if known.identity == topic.identity else []
        if due := [offsets for at, offsets in marks if at <= now - retention]:
            self._log.purge(dict(zip(partitions, due[-1], strict=False)))
            marks = marks[len(due) :]
        last = marks[-1] if marks else None
        if last is None or (last[1] != ends and now - last[0] >= retention // _MARKS):
            marks.append((now, ends))
        return _Marks(known.registered_ms, topic.identity, tuple(marks))

    def _stored(self, topic: str) -> dict[str, _Marks]:
        partitions = [Partition(topic, 0)]
        latest: dict[bytes | None, bytes | None] = {}
        with closing(Follower(self._log, self._log.starts(partitions))) as follower:
            for batch in follower.read_to(self._log.ends(partitions)):
                latest.update(zip(batch.keys(), batch.values(), strict=True))
        return {
            key.decode(): decode_versioned(value, _Marks, _VERSION, f"a record of {topic}")
            for key, value in latest.items()
            if key and value
        }

    def _store(self, by_topic: Mapping[str, _Marks | None]) -> None:
        assert self._marks_topic
        values = [msgspec.json.encode(marks) if marks else None for marks in by_topic.values()]
        with closing(self._log.producer()) as producer:
            producer.send(self._marks_topic, values, [name.encode() for name in by_topic])
            producer.flush()

    def _run(self) -> None:
        while not self._closing.wait(_PASS_SECONDS):
            try:
                self.purge()
            except Exception as error:
                expected = isinstance(error, TailraceError)
                logger.warning("cannot apply retention: %s", error, exc_info=not expected)

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(1)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
