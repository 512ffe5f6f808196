"""Turns a scenario's inputs into bytes, and written bytes back into JSON, in a source's formats."""

from base64 import b64encode
from typing import Any

from tailrace import formats
from tailrace.errors import BadRecord
from tailrace.formats.logical import Translator
from tailrace.log import Record
from tailrace.schema import Source
from tailrace.tools.replay.scenario import Input


class Messages:
    def __init__(self, source: Source, schemas: formats.Registry) -> None:
        self._source = source
        self._keys = Translator(formats.Side.key_of(source), schemas)
        self._values = Translator(formats.Side.value_of(source), schemas)

    def record(self, given: Input) -> Record:
        """It has no place in its topic yet."""
        key, window = self._keys.to_bytes(given.key), self._source.window
        if key is not None and window:
            if given.window is None:
                raise BadRecord(f"{self._source.name} is windowed, so the input needs a window")
            session = window.kind == "SESSION"
            key = formats.join_window(key, given.window.start, given.window.end, session)
        headers = [(header.key, header.value) for header in given.headers]
        value = self._values.to_bytes(given.value)
        return Record(given.topic, 0, -1, given.timestamp, key, value, headers)

    def output(self, record: Record) -> dict[str, Any]:
        key, window = record.key, self._source.window
        windowed = {}
        if key is not None and window:
            key, start, end = formats.split_window(key, window)
            kind = "session" if window.kind == "SESSION" else "time"
            windowed["window"] = {"start": start, "end": end, "type": kind}
        return {
            "topic": record.topic,
            "key": self._keys.from_bytes(key),
            "value": self._values.from_bytes(record.value),
            "timestamp": record.timestamp,
            **windowed,
            "headers": [
                {"KEY": name, "VALUE": None if value is None else b64encode(value).decode()}
                for name, value in record.headers
            ],
        }
