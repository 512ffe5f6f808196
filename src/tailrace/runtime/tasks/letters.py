"""Prepares dead letters for their topic, and fetches the messages of those from later stages."""

import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from tailrace.log import Consumer, Log, OffsetOutOfRange, Partition, Record
from tailrace.runtime.queries import INTERNAL_RECORD_BYTES
from tailrace.schema import DeadLetter

# It runs inside a transaction, so a letter goes without its bytes sooner than wait longer.
_SECONDS = 3.0
_POLL_RECORDS = 4096
_OPTIONS = {"fetch.wait.max.ms": "10", "queued.max.messages.kbytes": "4096"}
# A key and a value of this size still fit an internal record once they are base64.
_LETTER_BYTES = INTERNAL_RECORD_BYTES // 4
_REASON_CHARACTERS = 10_000


def encode_letter(letter: DeadLetter) -> bytes:
    key, raw, reason = letter.key, letter.raw, letter.reason[:_REASON_CHARACTERS]
    if max(len(key or b""), len(raw or b"")) > _LETTER_BYTES:
        key, raw = key and key[:_LETTER_BYTES], raw and raw[:_LETTER_BYTES]
        reason += f" (only its first {_LETTER_BYTES} bytes are kept here)"
    reason = reason.encode(errors="backslashreplace").decode()
    return msgspec.json.encode(replace(letter, key=key, raw=raw, reason=reason))


def lacks_original(letter: DeadLetter) -> bool:
    return letter.key is None and letter.raw is None and letter.offset >= 0


class Originals:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._consumer: Consumer | None = None

    def complete(self, letters: Sequence[DeadLetter]) -> list[DeadLetter]:
        wanted: dict[Partition, set[int]] = {}
        for letter in letters:
            wanted.setdefault(Partition(letter.topic, letter.partition), set()).add(letter.offset)
        found = self._fetch({p: sorted(offsets, reverse=True) for p, offsets in wanted.items()})
        return [
            replace(letter, timestamp=record.timestamp, key=record.key, raw=record.value)
            if (record := found.get((letter.topic, letter.partition, letter.offset)))
            else letter
            for letter in letters
        ]

    def _fetch(self, wanted: dict[Partition, list[int]]) -> dict[tuple[str, int, int], Record]:
        """Each partition's offsets are in falling order, so that the next is at the end."""
        consumer = self._consumer = self._consumer or self._log.consumer(options=_OPTIONS)
        found, deadline = {}, time.monotonic() + _SECONDS
        consumer.assign({partition: offsets[-1] for partition, offsets in wanted.items()})
        while any(wanted.values()) and time.monotonic() < deadline:
            try:
                parts = consumer.poll(_POLL_RECORDS, 0.05).by_partition()
            except OffsetOutOfRange as gone:
                wanted[gone.partition] = []
                continue
            for partition, batch in parts.items():
                offsets, places = wanted[partition], {o: i for i, o in enumerate(batch.offsets())}
                last = batch.record(-1).offset
                while offsets and offsets[-1] <= last:
                    if (place := places.get(offset := offsets.pop())) is not None:
                        found[*partition, offset] = batch.record(place)
                if not offsets:
                    consumer.pause([partition])
                elif offsets[-1] > last + 4 * _POLL_RECORDS:
                    consumer.seek(partition, offsets[-1])
        consumer.assign({})
        return found

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
