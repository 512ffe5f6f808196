"""Records that a client's query leaves out: their dead letters, and what the client is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from msgspec.structs import replace

from tailrace.errors import Rejected
from tailrace.formats import Registry
from tailrace.log import Batch, Log, Producer
from tailrace.runtime.queries import INTERNAL_RECORD_BYTES
from tailrace.runtime.tasks.letters import Originals, encode_letter, lacks_original
from tailrace.schema import DeadLetter, Source
from tailrace.sources.reader import Change, SourceReader

_REASON_CHARACTERS = 300
_REMEMBERED = 100_000


@dataclass
class PassedOver:
    """How many records are missing from a result, and why the first of them is."""

    count: int = 0
    first: str = ""
    any_read: bool = False

    def note(self, letters: Sequence[DeadLetter]) -> None:
        if letters and not self.count:
            at = letters[0]
            place = f"{at.source}, partition {at.partition}, offset {at.offset}"
            self.first = f"{place}: {at.reason[:_REASON_CHARACTERS]}"
        self.count += len(letters)

    def become(self, other: "PassedOver") -> None:
        self.count, self.first, self.any_read = other.count, other.first, other.any_read

    @property
    def warning(self) -> str | None:
        if not self.count:
            return None
        records = "1 record was" if self.count == 1 else f"{self.count:,} records were"
        return f"{records} passed over; see system.dead_letters. The first is in {self.first}"

    @property
    def is_everything(self) -> bool:
        return bool(self.count) and not self.any_read

    def refuse_everything(self) -> None:
        """An empty result would hide that the declaration does not fit the topic."""
        if self.is_everything:
            raise Rejected(
                f"no record can be read, of {self.count:,}. The first is in {self.first}",
                hint="declare the columns and formats that the records have; PRINT shows them, "
                "and system.dead_letters has each reason",
            )


class LetterWriter:
    """Writes readers' dead letters to `topic`, or nowhere without one. It is thread-safe.

    Each letter names its topic's identity, by which `system.dead_letters` keeps one for a record
    however often that is read.
    """

    def __init__(self, log: Log, topic: str | None) -> None:
        self._log = log
        self._topic = topic
        self._producer: Producer | None = None
        self._sent: set[tuple[str, str, int, int]] = set()
        """Only to spare the topic a repeat."""
        self._lock = Lock()

    def write(self, letters: Sequence[DeadLetter]) -> None:
        if not letters or not self._topic:
            return
        topics = map(self._log.topic, {letter.topic for letter in letters})
        identities = {topic.name: topic.identity for topic in topics if topic}
        by_place = {
            (e.source, identities.get(e.topic, "deleted"), e.partition, e.offset): e
            for e in letters
        }
        with self._lock:
            if not (new := {at: e for at, e in by_place.items() if at not in self._sent}):
                return
            named = [replace(letter, identity=place[1]) for place, letter in new.items()]
            encoded = list(map(encode_letter, self._with_originals(named)))
            options = {"message.max.bytes": str(INTERNAL_RECORD_BYTES)}
            self._producer = self._producer or self._log.producer(options=options)
            self._producer.send(self._topic, encoded, partition=0)
            self._producer.flush()
            if len(self._sent) < _REMEMBERED:
                self._sent.update(new)

    def _with_originals(self, letters: Sequence[DeadLetter]) -> Sequence[DeadLetter]:
        if not (incomplete := list(filter(lacks_original, letters))):
            return letters
        originals = Originals(self._log)
        try:
            return [e for e in letters if not lacks_original(e)] + originals.complete(incomplete)
        finally:
            originals.close()

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
            if producer:
                producer.close()


class ReportingReader(SourceReader):
    """Makes a dead letter of each record that it does not accept, and counts it."""

    def __init__(
        self, source: Source, registry: Registry, letters: LetterWriter, passed_over: PassedOver
    ) -> None:
        super().__init__(source, registry)
        self.passed_over = passed_over
        self._letters = letters

    def accepted(self, batch: Batch) -> list[Change]:
        """The changes of the records that are not rejected."""
        changes, rejects = self.changes(batch)
        self.passed_over.any_read |= len(changes) > len(rejects)
        if not rejects:
            return changes
        letters = [
            DeadLetter(
                source=self.source.name,
                topic=record.topic,
                partition=record.partition,
                offset=record.offset,
                timestamp=record.timestamp,
                key=record.key,
                raw=record.value,
                reason=rejects[index].message,
            )
            for index, record in enumerate(batch.records())
            if index in rejects
        ]
        self._letters.write(letters)
        self.passed_over.note(letters)
        return [change for index, change in enumerate(changes) if index not in rejects]


class PushLetters:
    """Takes the dead letters of a push query, and names each after its source."""

    def __init__(self, writer: LetterWriter, sources: Sequence[Source]) -> None:
        self.passed_over = PassedOver(any_read=True)
        self._writer = writer
        self._names = {source.topic: source.name for source in sources}

    def __call__(self, letters: Sequence[DeadLetter]) -> None:
        named = [replace(each, source=self._names.get(each.topic, each.source)) for each in letters]
        self._writer.write(named)
        self.passed_over.note(named)
