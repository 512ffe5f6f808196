"""PRINT: a topic's records as lines of text, in the formats that they appear to have."""

from datetime import UTC, datetime, timedelta
from itertools import count

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Registry
from tailrace.formats.logical import by_own_schema, dumps
from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER, with_frame
from tailrace.log import Batch, Record
from tailrace.log.follower import Follower
from tailrace.query.push.reading import ReadingPush
from tailrace.schema import STRING, Column, Row

COLUMNS = (Column("MESSAGE", STRING),)
_EPOCH = datetime.fromtimestamp(0, UTC)


class Print(ReadingPush):
    """Its one column holds a line for each record."""

    def __init__(
        self, query_id: str, limit: int | None, reader: Follower, printer: "Printer"
    ) -> None:
        self._printer = printer
        super().__init__(query_id, COLUMNS, limit, reader)

    def _take(self, batch: Batch) -> None:
        self._hand_over(self._printer(batch))


class Printer:
    def __init__(self, registry: Registry, interval: int) -> None:
        self._registry = registry
        self._interval = interval
        self._numbers = count()

    def __call__(self, batch: Batch) -> list[Row]:
        shown = [r for r in batch.records() if next(self._numbers) % self._interval == 0]
        return [(self._line(record),) for record in shown]

    def _line(self, record: Record) -> str:
        key = self._text(
            record.topic, with_frame(record.key, record.headers, KEY_HEADER), is_key=True
        )
        value = self._text(
            record.topic, with_frame(record.value, record.headers, VALUE_HEADER), is_key=False
        )
        return (
            f"rowtime: {_time(record.timestamp)}, key: {key}, value: {value}, "
            f"partition: {record.partition}"
        )

    def _text(self, topic: str, data: bytes | None, is_key: bool) -> str:
        if data is None:
            return "<null>"
        if (text := _readable(data)) is not None:
            return text
        # Eight bytes can be a BIGINT or a short record. Keys are usually the first.
        number = str(int.from_bytes(data, signed=True)) if len(data) in (4, 8) else None
        if number and is_key:
            return number
        try:
            return dumps(by_own_schema(topic, data, self._registry, is_key=is_key)).decode()
        except (BadRecord, Rejected):
            return number or "0x" + data.hex()


def _readable(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    text = text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t")
    return text if text.isprintable() else None


def _time(timestamp: int) -> str:
    try:
        moment = _EPOCH + timedelta(milliseconds=timestamp)
    except OverflowError:
        return str(timestamp)
    return f"{moment:%Y/%m/%d %H:%M:%S}.{timestamp % 1000:03d} Z" if timestamp >= 0 else "N/A"
