"""The JSON format: a typed decoder for clean records, and the lenient one for the rest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from math import isfinite
from operator import itemgetter
from typing import Any

from tailrace.formats.codec import REFUSED, Codec, Failures, Side, each
from tailrace.formats.json.layout import Layout, ReadMany, has_layout, is_plain_name, struct_of
from tailrace.formats.json.lenient import fitter, row_fitter
from tailrace.formats.json.text import dumps, parse, with_finite_numbers
from tailrace.formats.registry.frames import frame_size
from tailrace.formats.values import types_within
from tailrace.schema import BIGINT, DOUBLE, INTEGER, STRING, Row

_MOST_PATIENCE = 1024


class JsonCodec(Codec):
    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        super().__init__(side, columns)
        self._bare = side.bare
        self._names = [field.name for field in side.fields]
        self._fit = fitter(side.type) if side.bare else row_fitter(side.fields)
        self._layout = Layout(side.type) if has_layout(side.type) else None
        self._quick = self._compile()
        self._misses = 0
        self._patience = 1
        self._doubles = [itemgetter(i) for i, f in enumerate(side.fields) if f.type == DOUBLE]
        nested = any(f.type != DOUBLE and DOUBLE in types_within(f.type) for f in side.fields)
        plain = not (nested or side.bare) and all(map(is_plain_name, self._names))
        self._struct = struct_of(self._names, [Any] * len(self._names)) if plain else None
        self._finite = True
        self._is_plain_value = side.bare and side.type in (INTEGER, BIGINT, STRING)

    def encode_batch(self, rows: Sequence[Row | None]) -> tuple[list[bytes | None], Failures]:
        # A NaN or an infinity shows in the sum, which is far cheaper than testing each value.
        self._finite = all(
            isfinite(sum(filter(None, map(double, filter(None, rows))))) for double in self._doubles
        )
        if self._is_plain_value and all(rows) and (None,) not in rows:
            with suppress(*REFUSED):
                return list(starmap(dumps, filter(None, rows))), {}
        return super().encode_batch(rows)

    def _read(self, data: bytes) -> Row | None:
        # No JSON starts with a frame's first byte, so that is what a JSON_SR serializer wrote.
        value = parse(data[frame_size(data) :])
        if value is None:
            return None
        row: Row = each(self._names, [self._fit], [value]) if self._bare else self._fit(value)
        self._learn(value)
        return row

    def _learn(self, value: Any) -> None:
        """Learns ever more rarely, so a topic that never settles costs little."""
        self._misses += 1
        if self._layout and self._misses >= self._patience:
            self._misses = 0
            self._patience = min(2 * self._patience, _MOST_PATIENCE)
            if self._layout.learn(value):
                self._quick = self._compile()

    def _compile(self) -> ReadMany | None:
        if self._layout is None:
            return None
        if not self._bare:
            return self._layout.row_reader(self.columns)
        read = self._layout.value_reader()
        return lambda messages: self._narrowed(read(messages))

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row] | None:
        return self._quick(messages) if self._quick else None

    def _write(self, row: Row) -> bytes | None:
        value = row[0] if self._bare else dict(zip(self._names, row, strict=True))
        if value is None:
            return None
        data = dumps(value)
        return dumps(with_finite_numbers(value)) if b"null" in data else data

    def _write_many(self, rows: Iterator[Any]) -> Iterator[bytes] | None:
        return map(dumps, starmap(self._struct, rows)) if self._struct and self._finite else None
